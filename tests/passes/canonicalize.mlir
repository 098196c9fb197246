// Signs and factors leave the sum, the constant goes to the right, and the narrow arithmetic is widened.
lw.kernel "signs_and_casts" version 1 {
  %a = lw.argument uint8[8, 64]
  %b = lw.argument int8[64]
  %y = lw.result int64[8]
  %middle = arith.constant 128 : i16
  %one = arith.constant 1 : i64
  lw.loop %i < 8 {
    %s = lw.reduce addi %k < 64 : i64 {
      %u = lw.read %a[%i, %k] : i8
      %v = lw.read %b[%k] : i8
      %short_u = arith.extui %u : i8 to i16
      %turned = arith.subi %middle, %short_u : i16
      %wide_u = arith.extsi %turned : i16 to i64
      %wide_v = arith.extsi %v : i8 to i64
      %twice = lw.apply shl.any %wide_v, %one : i64
      %p = arith.muli %wide_u, %twice : i64
      lw.yield %p
    }
    lw.write %s, %y[%i] : i64
  }
}
// CHECK: [[OFFSET:%[0-9]+]] = arith.constant -128 : i32
// CHECK: lw.reduce addi %k < 64 : i32
// CHECK: [[U:%[0-9]+]] = arith.extui %{{[0-9]+}} : i8 to i32
// CHECK: arith.addi [[U]], [[OFFSET]]
// CHECK: arith.muli
// CHECK-NEXT: lw.yield
// -----
lw.kernel "nested_maxima" version 1 {
  %x = lw.argument float32[8, 5, 6]
  %y = lw.result float32[8]
  lw.loop %i < 8 {
    %outer = lw.reduce maximumf %r < 5 : f32 {
      %inner = lw.reduce maximumf %s < 3 : f32 {
        %v = lw.read %x[%i, %r, 2 * %s] : f32
        lw.yield %v
      }
      lw.yield %inner
    }
    lw.write %outer, %y[%i] : f32
  }
}
// CHECK: lw.reduce maximumf %r < 5, %s < 3 : f32
// CHECK-NEXT: lw.read %x[%i, %r, 2 * %s]

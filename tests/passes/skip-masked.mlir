// The product takes the mask, with a slack that opens it if `b` is not finite.
// SIZES: 5
lw.kernel "lower_triangle" version 1 {
  %n = lw.size "n"
  %a = lw.argument float32[%n, %n]
  %b = lw.argument float32[%n, 3]
  %y = lw.result float32[%n, 3]
  %zero = arith.constant 0.0 : f32
  lw.loop %i < %n, %j < 3 {
    %s = lw.reduce addf %k < %n : f32 {
      %l = lw.read %a[%i, %k] : f32
      %seen = lw.test %k < %i + 1 : i1
      %m = arith.select %seen, %l, %zero : f32
      %r = lw.read %b[%k, %j] : f32
      %t = arith.mulf %m, %r : f32
      lw.yield %t
    }
    lw.write %s, %y[%i, %j] : f32
  }
}
// CHECK: lw.reduce addf %finite
// CHECK: %p = lw.clamp
// CHECK: arith.mulf
// CHECK-NEXT: lw.test {{.*}}%p
// -----
// A later stage learns what the masked one holds outside the mask.
// SIZES: 5
lw.kernel "masked_stage" version 1 {
  %n = lw.size "n"
  %x = lw.argument float32[%n, %n]
  %y = lw.result float32[%n]
  %t = lw.alloc float32[%n, %n]
  %low = arith.constant -inf : f32
  lw.loop %i < %n, %j < %n {
    %v = lw.read %x[%i, %j] : f32
    %seen = lw.test %j < %i + 1 : i1
    %m = arith.select %seen, %v, %low : f32
    lw.write %m, %t[%i, %j] : f32
  }
  lw.loop %row < %n {
    %s = lw.reduce maximumf %k < %n : f32 {
      %v = lw.read %t[%row, %k] : f32
      lw.yield %v
    }
    lw.write %s, %y[%row] : f32
  }
}
// CHECK: lw.read %t[%row, %k]
// CHECK-NEXT: lw.test %k < %row + 1
// CHECK-NEXT: arith.select

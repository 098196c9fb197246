lw.kernel "strides" version 1 {
  %x = lw.argument int16[5, 7] strides [2, 12]
  %y = lw.result int16[5, 7]
  lw.loop %i < 5, %j < 7 {
    %v = lw.read %x[%i, %j] : i16
    lw.write %v, %y[%i, %j] : i16
  }
}
// CHECK: lw.load %x[2 * %i + 12 * %j] : i16
// CHECK-NEXT: lw.store %{{[0-9]+}}, %y[14 * %i + 2 * %j] : i16
// -----
// The blocked axis is split, its tail is guarded, and the result's padding lanes get zeros.
lw.kernel "blocks" version 1 {
  %x = lw.argument float32[20, 3]
  %y = lw.result float32[20, 3] strides [192, 64] block {axis = 0, size = 16, stride = 4}
  lw.loop %c < 20, %w < 3 {
    %v = lw.read %x[%c, %w] : f32
    %e = math.exp %v : f32
    lw.write %e, %y[%c, %w] : f32
  }
}
// CHECK: lw.loop %c_16 "c/16" < 2, %c < 16, %w < 3
// CHECK-NEXT: lw.load %x[{{.*}}] if 16 * %c_16 + %c < 20
// CHECK: arith.select
// CHECK-NEXT: lw.store %{{[0-9]+}}, %y[192 * %c_16 + 4 * %c + 64 * %w] : f32
// CHECK-NOT: lw.loop
// -----
// Padding lanes of an input take the identity.
lw.kernel "reduced_blocks" version 1 {
  %x = lw.argument float32[20] strides [64] block {axis = 0, size = 16, stride = 4}
  %y = lw.result float32[]
  %m = lw.reduce maximumf %c < 20 : f32 {
    %v = lw.read %x[%c] : f32
    lw.yield %v
  }
  lw.write %m, %y[] : f32
}
// CHECK: lw.reduce maximumf %c_16 "c/16" < 2, %c < 16
// CHECK-NEXT: lw.load %x[64 * %c_16 + 4 * %c] if 16 * %c_16 + %c < 20
// CHECK: [[IDENTITY:%[0-9]+]] = arith.constant -inf
// CHECK-NEXT: arith.select %{{[0-9]+}}, %{{[0-9]+}}, [[IDENTITY]]

// SIZES: 0 3, 4 5
lw.kernel "contiguous" version 1 {
  %n = lw.size
  %m = lw.size
  %x = lw.argument float32[%n, %m]
  %y = lw.result float32[%n, %m]
  lw.loop %i < %n, %j < %m {
    %v = lw.load %x[4 * %m * %i + 4 * %j] : f32
    lw.store %v, %y[4 * %m * %i + 4 * %j] : f32
  }
}
// CHECK: lw.loop %i_j "i*j" < %n * %m {
// CHECK-NEXT: lw.load %x[4 * %i_j]
// -----
// The rows of x have gaps between them, so only the outer two axes join.
lw.kernel "pitched" version 1 {
  %x = lw.argument float32[2, 8, 5] strides [192, 24, 4]
  %y = lw.result float32[2, 8, 5]
  lw.loop %b < 2, %i < 8, %j < 5 {
    %v = lw.load %x[192 * %b + 24 * %i + 4 * %j] : f32
    lw.store %v, %y[160 * %b + 20 * %i + 4 * %j] : f32
  }
}
// CHECK: lw.loop %b_i "b*i" < 16, %j < 5 {

// Each part of the second sum needs the total of the first.
lw.kernel "parts_of_a_variance" version 1 {
  %x = lw.argument float32[20, 32]
  %partials = lw.argument float32[20]
  %y = lw.result float32[20]
  lw.loop %p < 20 {
    %total = lw.reduce addf %q < 20 : f32 {
      %part = lw.load %partials[4 * %q] : f32
      lw.yield %part
    }
    %s = lw.reduce addf %i < 32 : f32 {
      %v = lw.load %x[128 * %p + 4 * %i] : f32
      %d = arith.subf %v, %total : f32
      lw.yield %d
    }
    lw.store %s, %y[4 * %p] : f32
  }
}
// CHECK: lw.reduce addf %q < 20
// CHECK: lw.loop %p < 20
// CHECK-NOT: lw.load %partials

// Only the statement that reads nothing but a constant runs once.
lw.kernel "constant_copy" version 1 {
  %w = lw.argument float32[8] constant
  %a = lw.scalar float32
  %y = lw.result float32[8]
  %flipped = lw.alloc float32[8]
  %scaled = lw.alloc float32[8]
  lw.loop %i < 8 {
    %v = lw.load %w[28 - 4 * %i] : f32
    lw.store %v, %flipped[4 * %i] : f32
  }
  lw.loop %j < 8 {
    %v = lw.load %flipped[4 * %j] : f32
    %p = arith.mulf %v, %a : f32
    lw.store %p, %scaled[4 * %j] : f32
  }
  lw.loop %k < 8 {
    %v = lw.load %scaled[4 * %k] : f32
    lw.store %v, %y[4 * %k] : f32
  }
}
// CHECK: lw.alloc "flipped" float32[8] constant
// CHECK-NEXT: lw.alloc "scaled" float32[8]{{$}}
// CHECK-NEXT: lw.once {
// CHECK-NEXT: lw.loop %i < 8
// CHECK-NOT: lw.once

lw.kernel "sum" version 1 {
  %a = lw.scalar float32
  %b = lw.scalar float32
  %c = lw.scalar float32
  %y = lw.result float32[2]
  %p = arith.mulf %a, %b : f32
  %d = arith.addf %c, %p : f32
  lw.store %d, %y[0] : f32
}
// CHECK-NOT: arith.mulf
// CHECK: math.fma %a, %b, %c
// -----
lw.kernel "difference" version 1 {
  %a = lw.scalar float32
  %b = lw.scalar float32
  %c = lw.scalar float32
  %y = lw.result float32[2]
  %p = arith.mulf %a, %b : f32
  %d = arith.subf %c, %p : f32
  lw.store %d, %y[0] : f32
}
// CHECK: [[NEGATED:%[0-9]+]] = arith.negf %a
// CHECK-NEXT: math.fma [[NEGATED]], %b, %c
// -----
lw.kernel "product_used_twice" version 1 {
  %a = lw.scalar float32
  %b = lw.scalar float32
  %c = lw.scalar float32
  %y = lw.result float32[2]
  %p = arith.mulf %a, %b : f32
  %d = arith.addf %c, %p : f32
  lw.store %d, %y[0] : f32
  lw.store %p, %y[4] : f32
}
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf
// -----
// TARGET: sse4.1
lw.kernel "no_instruction" version 1 {
  %a = lw.scalar float32
  %b = lw.scalar float32
  %c = lw.scalar float32
  %y = lw.result float32[2]
  %p = arith.mulf %a, %b : f32
  %d = arith.addf %c, %p : f32
  lw.store %d, %y[0] : f32
}
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf

lw.kernel "sum" version 1 {
  %a = lw.scalar float32
  %b = lw.scalar float32
  %c = lw.scalar float32
  %y = lw.result float32[2]
  %p = arith.mulf %a, %b : f32
  %d = lw.apply addf.contract %c, %p : f32
  lw.store %d, %y[0] : f32
}
// CHECK-NOT: arith.mulf
// CHECK: math.fma %a, %b, %c
// -----
lw.kernel "elementwise" version 1 {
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
// -----
lw.kernel "product_used_twice" version 1 {
  %a = lw.scalar float32
  %b = lw.scalar float32
  %c = lw.scalar float32
  %y = lw.result float32[2]
  %p = arith.mulf %a, %b : f32
  %d = lw.apply addf.contract %c, %p : f32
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
  %d = lw.apply addf.contract %c, %p : f32
  lw.store %d, %y[0] : f32
}
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf

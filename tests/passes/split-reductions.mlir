lw.kernel "long_sum" version 1 {
  %x = lw.argument float32[1000003]
  %y = lw.result float32[]
  %s = lw.reduce addf %k < 1000003 : f32 {
    %v = lw.load %x[4 * %k] : f32
    lw.yield %v
  }
  lw.store %s, %y[0] : f32
}
// CHECK: lw.alloc "partials" float32[{{[0-9]+}}]
// CHECK-NEXT: lw.loop %k_{{[0-9]+}} "k/[[LENGTH:[0-9]+]]"
// CHECK-NEXT: lw.reduce addf %k < min([[LENGTH]],
// CHECK: lw.reduce addf
// CHECK-NEXT: lw.load %partials
// -----
lw.kernel "short_sum" version 1 {
  %x = lw.argument float32[1000]
  %y = lw.result float32[]
  %s = lw.reduce addf %k < 1000 : f32 {
    %v = lw.load %x[4 * %k] : f32
    lw.yield %v
  }
  lw.store %s, %y[0] : f32
}
// CHECK-NOT: lw.alloc
// CHECK: lw.reduce addf %k < 1000

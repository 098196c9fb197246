// SIZES: 5 3, 0 3
lw.kernel "gram" version 1 {
  %n = lw.size "n"
  %m = lw.size "m"
  %a = lw.argument float32[%n, %m]
  %y = lw.result float32[%n, %n]
  lw.loop %i < %n, %j < %n {
    %s = lw.reduce addf %k < %m : f32 {
      %l = lw.read %a[%i, %k] : f32
      %r = lw.read %a[%j, %k] : f32
      %p = arith.mulf %l, %r : f32
      lw.yield %p
    }
    lw.write %s, %y[%i, %j] : f32
  }
}
// CHECK: lw.reduce
// CHECK: lw.test %j < %i + 1
// CHECK: lw.loop
// CHECK-NOT: lw.reduce
// CHECK: lw.read %triangle[%j, %i]
// -----
// The second factor runs backwards, so the product is not symmetric.
// SIZES: 5 3, 0 3
lw.kernel "reversed" version 1 {
  %n = lw.size "n"
  %m = lw.size "m"
  %a = lw.argument float32[%n, %m]
  %y = lw.result float32[%n, %n]
  lw.loop %i < %n, %j < %n {
    %s = lw.reduce addf %k < %m : f32 {
      %l = lw.read %a[%i, %k] : f32
      %r = lw.read %a[%n - 1 - %j, %k] : f32
      %p = arith.mulf %l, %r : f32
      lw.yield %p
    }
    lw.write %s, %y[%i, %j] : f32
  }
}
// CHECK-NOT: lw.alloc
// CHECK: lw.write

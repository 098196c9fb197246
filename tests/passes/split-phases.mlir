// The even positions have two taps and the odd ones one, so each phase gets its own loop.
// SIZES: 8, 7, 1, 0
lw.kernel "uneven_taps" version 1 {
  %n = lw.size "n"
  %x = lw.argument float32[5]
  %w = lw.argument float32[3]
  %y = lw.result float32[%n]
  %zero = arith.constant 0.0 : f32
  lw.loop %h < %n {
    %s = lw.reduce addf %r < 3 : f32 {
      %a = lw.read %x[(%h - %r) floordiv 2] if (%h - %r) floordiv 2 >= 0, (%h - %r) floordiv 2 < 5 : f32
      %b = lw.read %w[%r] : f32
      %live = lw.test (%h - %r) mod 2 < 1 : i1
      %p = arith.mulf %a, %b : f32
      %t = arith.select %live, %p, %zero : f32
      lw.yield %t
    }
    lw.write %s, %y[%h] : f32
  }
}
// CHECK: lw.loop %h_2 "h/2" < (%n + 1) floordiv 2 {
// CHECK-NEXT: lw.reduce addf %r < 2
// CHECK-NEXT: lw.read %x[%h_2 - %r] if
// CHECK-NEXT: lw.read %w[2 * %r]
// CHECK-NOT: arith.select
// CHECK: lw.write {{.*}} %y[2 * %h_2]
// CHECK: lw.loop %h_2 "h/2" < %n floordiv 2 {
// CHECK-NEXT: lw.reduce addf %r < 1
// CHECK-NEXT: lw.read %x[%h_2] if
// CHECK-NEXT: lw.read %w[1]
// CHECK-NOT: arith.select
// CHECK: lw.write {{.*}} %y[2 * %h_2 + 1]
// -----
// All eight phases have two taps, so they stay one loop. The guard is on a read, and an integer zero ends the product.
lw.kernel "even_taps" version 1 {
  %x = lw.argument int32[5]
  %w = lw.argument int32[16]
  %y = lw.result int32[32]
  lw.loop %h < 32 {
    %s = lw.reduce addi %r < 16 : i32 {
      %a = lw.read %x[(%h - %r) floordiv 8 + 1] if (%h - %r) mod 8 < 1, %h - %r + 8 >= 0 : i32
      %b = lw.read %w[%r] : i32
      %p = arith.muli %a, %b : i32
      lw.yield %p
    }
    lw.write %s, %y[%h] : i32
  }
}
// CHECK: lw.loop %h_8 "h/8" < 4, [[PHASE:%.*]] "h%8" < 8 {
// CHECK-NEXT: lw.reduce addi %r < 2
// CHECK-NEXT: lw.read %x[%h_8 - %r + 1] :
// CHECK-NEXT: lw.read %w[8 * %r + [[PHASE]]]
// CHECK-NOT: lw.loop
// -----
// The odd rows of the scratch hold zeros. What these make of an infinite weight is summed apart, without the scratch.
lw.kernel "stuffed_with_zeros" version 1 {
  %x = lw.argument float32[10]
  %w = lw.argument float32[4]
  %y = lw.result float32[16]
  %up = lw.alloc float32[20]
  %zero = arith.constant 0.0 : f32
  lw.loop %i < 20 {
    lw.write %zero, %up[%i] : f32
  }
  lw.loop %j < 10 {
    %v = lw.read %x[%j] : f32
    lw.write %v, %up[2 * %j] : f32
  }
  lw.loop %h < 16 {
    %s = lw.reduce addf %r < 4 : f32 {
      %a = lw.read %up[%h + %r] : f32
      %b = lw.read %w[%r] : f32
      %p = arith.mulf %a, %b : f32
      lw.yield %p
    }
    lw.write %s, %y[%h] : f32
  }
}
// CHECK: lw.loop %h_2 "h/2" < 8, [[PHASE:%.*]] "h%2" < 2 {
// CHECK-NEXT: lw.reduce addf %r < 4
// CHECK-NOT: lw.read %up
// CHECK: lw.reduce addf %r < 2
// CHECK-NEXT: lw.read %up[2 * %h_2 + 2 * [[PHASE]] + 2 * %r]
// -----
// A mask that is multiplied in lets a NaN of x through, so every tap still counts.
lw.kernel "multiplied_mask" version 1 {
  %x = lw.argument float32[20]
  %y = lw.result float32[16]
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  lw.loop %h < 16 {
    %s = lw.reduce addf %r < 4 : f32 {
      %a = lw.read %x[%h + %r] : f32
      %live = lw.test (%h + %r) mod 2 < 1 : i1
      %mask = arith.select %live, %one, %zero : f32
      %p = arith.mulf %a, %mask : f32
      lw.yield %p
    }
    lw.write %s, %y[%h] : f32
  }
}
// CHECK: lw.loop %h < 16 {
// CHECK-NEXT: lw.reduce addf %r < 4

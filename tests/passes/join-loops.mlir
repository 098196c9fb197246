// SIZES: 0, 7
lw.kernel "sum_and_squares" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n]
  %y = lw.result float32[2]
  %zero = arith.constant 0.0 : f32
  %sum = lw.for %k = 0 to %n carry(%s = %zero) : f32 {
    %v = lw.load %x[4 * %k] : f32
    %next = arith.addf %s, %v : f32
    lw.yield %next
  }
  lw.store %sum, %y[0] : f32
  %one = arith.constant 1.0 : f32
  %squares = lw.for %k = 0 to %n carry(%s = %one) : f32 {
    %v = lw.load %x[4 * %k] : f32
    %next = math.fma %v, %v, %s : f32
    lw.yield %next
  }
  lw.store %squares, %y[4] : f32
}
// CHECK: lw.for {{.*}} : f32, f32 {
// CHECK-NEXT: lw.load
// CHECK-NEXT: arith.addf
// CHECK-NEXT: math.fma
// CHECK-NOT: lw.for
// -----
lw.kernel "the_second_needs_the_first" version 1 {
  %x = lw.argument float32[9]
  %y = lw.result float32[1]
  %zero = arith.constant 0.0 : f32
  %sum = lw.for %k = 0 to 9 carry(%s = %zero) : f32 {
    %v = lw.load %x[4 * %k] : f32
    %next = arith.addf %s, %v : f32
    lw.yield %next
  }
  %scaled = lw.for %k = 0 to 9 carry(%s = %zero) : f32 {
    %v = lw.load %x[4 * %k] : f32
    %next = math.fma %v, %sum, %s : f32
    lw.yield %next
  }
  lw.store %scaled, %y[0] : f32
}
// CHECK: lw.for
// CHECK: lw.for
// -----
// The caller may pass one array as both x and y.
lw.kernel "a_write_in_between" version 1 {
  %x = lw.argument float32[9]
  %y = lw.argument float32[9] written
  %zero = arith.constant 0.0 : f32
  %first = lw.for %k = 0 to 9 carry(%s = %zero) : f32 {
    %v = lw.load %x[4 * %k] : f32
    %next = arith.addf %s, %v : f32
    lw.yield %next
  }
  lw.store %first, %y[0] : f32
  %second = lw.for %k = 0 to 9 carry(%s = %zero) : f32 {
    %v = lw.load %x[4 * %k] : f32
    %next = math.fma %v, %v, %s : f32
    lw.yield %next
  }
  lw.store %second, %y[4] : f32
}
// CHECK: lw.for
// CHECK: lw.store
// CHECK: lw.for

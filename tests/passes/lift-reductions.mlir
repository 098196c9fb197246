// The sum does not depend on i, so it is taken once for each j.
lw.kernel "repeated_sum" version 1 {
  %b = lw.argument int32[9, 16]
  %y = lw.result int32[8, 16]
  lw.loop %i < 8, %j < 16 {
    %s = lw.reduce addi %k < 9 : i32 {
      %v = lw.load %b[64 * %k + 4 * %j] : i32
      lw.yield %v
    }
    lw.store %s, %y[64 * %i + 4 * %j] : i32
  }
}
// CHECK: lw.alloc "sums" int32[16]
// CHECK-NEXT: lw.loop %j < 16 {
// CHECK-NEXT: lw.reduce addi
// CHECK: lw.loop %i < 8, %j < 16 {
// CHECK-NEXT: lw.load %sums[4 * %j]
// CHECK-NOT: lw.reduce

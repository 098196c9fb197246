// SIZES: 0, 1, 40
lw.kernel "large_table" version 1 {
  %n = lw.size
  %table = lw.argument float32[131072, 16]
  %rows = lw.argument int32[%n]
  %y = lw.result float32[%n, 16]
  lw.for %i = 0 to %n {
    %row = lw.load %rows[4 * %i] : i32
    %p = lw.clamp %row in 0 to 131071
    %v = lw.load %table[64 * %p + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
  }
}
// CHECK: %[[LATER:.*]] = lw.load %rows[4 * min(%i + 16, %n - 1)]
// CHECK-NEXT: %[[ROW:.*]] = lw.clamp %[[LATER]]
// CHECK-NEXT: lw.prefetch %table[64 * %[[ROW]]]
// -----
lw.kernel "small_table" version 1 {
  %table = lw.argument float32[100, 16]
  %rows = lw.argument int32[40]
  %y = lw.result float32[40, 16]
  lw.for %i = 0 to 40 {
    %row = lw.load %rows[4 * %i] : i32
    %p = lw.clamp %row in 0 to 99
    %v = lw.load %table[64 * %p + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
  }
}
// CHECK: lw.for
// CHECK-NOT: lw.prefetch

// The call may bring an array that no cache holds.
// SIZES: 0, 5
lw.kernel "stream" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 16]
  %y = lw.result float32[%n, 16]
  lw.for %i = 0 to %n {
    %v = lw.load %x[64 * %i + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
  }
}
// CHECK: lw.for
// CHECK: lw.prefetch %x[
// -----
lw.kernel "small_array" version 1 {
  %x = lw.argument float32[9, 16]
  %y = lw.result float32[9, 16]
  lw.for %i = 0 to 9 {
    %v = lw.load %x[64 * %i + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
  }
}
// CHECK: lw.for
// CHECK-NOT: lw.prefetch
// -----
// The loop is empty from 16 MiB on.
// SIZES: 0, 5
lw.kernel "only_for_small_arrays" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 16]
  %y = lw.result float32[%n, 16]
  lw.for %i = 0 to %n - %n * min(%n floordiv 262144, 1) {
    %v = lw.load %x[64 * %i + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
  }
}
// CHECK: lw.for
// CHECK-NOT: lw.prefetch
// -----
// The bytes after a row that data chose are not the next to be read.
// SIZES: 1
lw.kernel "lookup" version 1 {
  %n = lw.size
  %table = lw.argument float32[%n, 1024]
  %rows = lw.argument int32[3]
  %y = lw.result float32[3, 1024]
  lw.for %i = 0 to 3 {
    %row = lw.load %rows[4 * %i] : i32
    %p = lw.clamp %row in 0 to %n - 1
    lw.for %j = 0 to 64 {
      %v = lw.load %table[4096 * %p + 64 * %j + 4 * lane] : vector<16xf32>
      lw.store %v, %y[4096 * %i + 64 * %j + 4 * lane] : vector<16xf32>
    }
  }
}
// CHECK: lw.for
// CHECK-NOT: lw.prefetch

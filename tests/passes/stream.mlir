// Only the call can tell the size, so there are two loops and one of them is empty.
// SIZES: 0, 5
lw.kernel "dynamic" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 16]
  %y = lw.argument float32[%n, 16] written
  lw.parallel %begin, %end in %n work %n {
    lw.for %i = %begin to %end {
      %v = lw.load %x[64 * %i + 4 * lane] : vector<16xf32>
      lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
    }
  }
}
// CHECK: lw.for
// CHECK: lw.store
// CHECK-NOT: streaming
// CHECK: lw.for
// CHECK: lw.store {{.*}} streaming
// -----
// SIZES: 5
lw.kernel "new_result_update_and_half_a_line" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 16] written
  %half = lw.argument float32[%n, 8] written
  %y = lw.result float32[%n, 16]
  lw.parallel %begin, %end in %n work %n {
    lw.for %i = %begin to %end {
      %v = lw.load %x[64 * %i + 4 * lane] : vector<16xf32>
      %h = lw.load %x[64 * %i + 4 * lane] : vector<8xf32>
      %twice = arith.addf %v, %v : vector<16xf32>
      lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
      lw.store %twice, %x[64 * %i + 4 * lane] : vector<16xf32>
      lw.store %h, %half[32 * %i + 4 * lane] : vector<8xf32>
    }
  }
}
// CHECK: lw.for
// CHECK-NOT: streaming
// -----
lw.kernel "two_halves_of_a_line" version 1 {
  %x = lw.argument float32[64, 8]
  %y = lw.argument float32[524288, 16] written
  lw.parallel %begin, %end in 1 work 1 {
    lw.for %i = 0 to 64 {
      %v = lw.load %x[32 * %i + 4 * lane] : vector<8xf32>
      lw.store %v, %y[64 * %i + 4 * lane] : vector<8xf32>
      lw.store %v, %y[64 * %i + 4 * lane + 32] : vector<8xf32>
    }
  }
}
// CHECK-COUNT-2: streaming

// The loop that computes from scratch asks for the row that the first loop will read in the next strip.
lw.kernel "next_row" version 1 {
  %x = lw.argument float32[40000, 64]
  %y = lw.result float32[2, 64]
  lw.parallel %begin, %end in 1 work 1 {
    lw.range %s = %begin to 2 * %end {
      %t = lw.alloc float32[64]
      lw.for %j = 0 to 4 {
        %v = lw.load %x[256 * %s + 64 * %j + 4 * lane] : vector<16xf32>
        lw.store %v, %t[64 * %j + 4 * lane] : vector<16xf32>
      }
      lw.for %k = 0 to 4 {
        %a = lw.load %t[64 * %k + 4 * lane] : vector<16xf32>
        %b = arith.addf %a, %a : vector<16xf32>
        %c = arith.addf %b, %a : vector<16xf32>
        %d = arith.addf %c, %a : vector<16xf32>
        %e = arith.addf %d, %a : vector<16xf32>
        %f = arith.addf %e, %a : vector<16xf32>
        %g = arith.addf %f, %a : vector<16xf32>
        %h = arith.addf %g, %a : vector<16xf32>
        %i = arith.addf %h, %a : vector<16xf32>
        lw.store %i, %y[256 * %s + 64 * %k + 4 * lane] : vector<16xf32>
      }
    }
  }
}
// CHECK: lw.for %j
// CHECK-NOT: lw.prefetch
// CHECK: lw.for %k
// CHECK-NEXT: lw.prefetch %x[256 * %s + 64 * %k + 256]

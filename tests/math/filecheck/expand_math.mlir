lw.kernel "functions" version 1 stage "traced" {
  %x = lw.argument "x" float32[64] written
  %y = lw.argument "y" uint8[16] written
  %w = lw.argument "w" int32[32] written
  %v = lw.load %x[4 * lane] : vector<16xf32>

  // CHECK:       %[[V:.*]] = lw.load %x
  // CHECK-NOT:   math.exp
  // AVX512:      x86.permute2
  // AVX512:      x86.scalef
  // SSE-NOT:     math.fma
  // SSE:         arith.shli
  // CHECK:       lw.store
  %exp = math.exp %v : vector<16xf32>
  lw.store %exp, %x[4 * lane + 64] : vector<16xf32>

  // A constant power takes roots and no logarithm.
  // AVX512-COUNT-2: x86.rsqrt14
  // AVX512-NOT:     arith.divf
  // AVX512:         x86.fixupimm
  // SSE-COUNT-2:    math.sqrt
  // CHECK:          lw.store
  %beta = arith.constant -0.75 : f32
  %betas = vector.broadcast %beta : f32 to vector<16xf32>
  %power = math.powf %v, %betas : vector<16xf32>
  lw.store %power, %x[4 * lane + 128] : vector<16xf32>

  // Against a constant, the maximum needs no test for NaN.
  // CHECK:       %[[LOW:.*]] = lw.apply cmpf.ogt %[[ZERO:.*]], %[[V]]
  // CHECK-NEXT:  %[[MAX:.*]] = lw.apply select %[[LOW]], %[[ZERO]], %[[V]]
  // CHECK-NEXT:  lw.store %[[MAX]]
  %zero = arith.constant 0.0 : f32
  %zeros = vector.broadcast %zero : f32 to vector<16xf32>
  %max = arith.maximumf %v, %zeros : vector<16xf32>
  lw.store %max, %x[4 * lane + 192] : vector<16xf32>

  // The conversion does the rounding.
  // CHECK-NOT:    math.roundeven
  // AVX512:       x86.cvtps2dq
  // SSE-COUNT-4:  x86.cvtps2dq
  // CHECK:        lw.apply trunci
  // CHECK-NEXT:   lw.store
  %whole = math.roundeven %max : vector<16xf32>
  %bytes = lw.apply fptoui.sat %whole : vector<16xi8>
  lw.store %bytes, %y[lane] : vector<16xi8>

  // AVX512:       x86.dpbusd
  // SSE-NOT:      x86.pmaddubsw
  // SSE-COUNT-8:  x86.pmaddwd
  // CHECK:        lw.store
  %words = lw.load %w[4 * lane] : vector<16xi32>
  %dot = lw.apply dot.u8s8 %words, %words, %words : vector<16xi32>
  lw.store %dot, %w[4 * lane + 64] : vector<16xi32>
}

lw.kernel "conversions" version 1 stage "traced" {
  %brain = lw.argument "brain" bfloat16[16]
  %half = lw.argument "half" float16[16] written

  // CHECK:       lw.load %brain
  // CHECK-NEXT:  lw.apply bitcast {{.*}} : vector<16xi16>
  // CHECK-NEXT:  lw.apply extui {{.*}} : vector<16xi32>
  // CHECK:       arith.shli
  // CHECK-NEXT:  %[[WIDE:.*]] = lw.apply bitcast {{.*}} : vector<16xf32>
  %narrow = lw.load %brain[2 * lane] : vector<16xbf16>
  %wide = lw.apply extf %narrow : vector<16xf32>

  // Only a target with F16C keeps the conversion.
  // AVX512-NEXT: lw.apply truncf %[[WIDE]] : vector<16xf16>
  // SSE-NOT:     lw.apply truncf
  // SSE:         lw.apply bitcast {{.*}} : vector<16xf16>
  // CHECK-NEXT:  lw.store
  %rounded = lw.apply truncf %wide : vector<16xf16>
  lw.store %rounded, %half[2 * lane] : vector<16xf16>
}

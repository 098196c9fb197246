lw.kernel "accesses" version 1 stage "traced" {
  %n = lw.size "n"
  %row = lw.argument "row" float32[4]
  %matrix = lw.argument "matrix" float32[4, 100]
  %blocked = lw.argument "blocked" float32[10, 2] strides [32, 16] block {axis = 0, size = 4, stride = 4}
  %spread = lw.argument "spread" float32[4] strides [8]
  %pairs = lw.argument "pairs" float32[4, 2] written
  %out = lw.argument "out" float32[4] written

  // CHECK:       %[[ROW:.*]] = lw.load %row[4 * lane] :
  // CHECK-NEXT:  vector.shuffle %[[ROW]], %[[ROW]] [3, 2, 1, 0]
  %reversed = lw.load %row[12 - 4 * lane] : vector<4xf32>
  lw.store %reversed, %out[4 * lane] : vector<4xf32>

  // Two columns are loaded as the start of each row, and transposed.
  // CHECK:       lw.load %matrix[4 * lane] : vector<2xf32>
  // CHECK-NEXT:  lw.load %matrix[4 * lane + 400] : vector<2xf32>
  // CHECK:       vector.shuffle {{.*}} [0, 4, 1, 5]
  // CHECK:       vector.shuffle {{.*}} [0, 4, 1, 5]
  // CHECK-NEXT:  %[[FIRST:.*]] = vector.shuffle {{.*}} [0, 1, 4, 5]
  // CHECK-NEXT:  %[[SECOND:.*]] = vector.shuffle {{.*}} [2, 3, 6, 7]
  %first = lw.load %matrix[400 * lane] : vector<4xf32>
  %second = lw.load %matrix[400 * lane + 4] : vector<4xf32>

  // Sibling stores are interleaved.
  // CHECK-NEXT:  vector.shuffle %[[FIRST]], %[[SECOND]] [0, 4, 1, 5]
  // CHECK-NEXT:  vector.shuffle %[[FIRST]], %[[SECOND]] [2, 6, 3, 7]
  // CHECK-NEXT:  lw.store {{.*}}, %pairs[4 * lane] :
  // CHECK-NEXT:  lw.store {{.*}}, %pairs[4 * lane + 16] :
  lw.store %first, %pairs[8 * lane] : vector<4xf32>
  lw.store %second, %pairs[8 * lane + 4] : vector<4xf32>

  // A window takes the next block under its own guards, so padding and a missing block give zero.
  // CHECK:       lw.for %b
  // CHECK-NEXT:  %[[OWN:.*]] = lw.load %blocked[32 * %b + 4 * lane] if
  // CHECK-NEXT:  %[[NEXT:.*]] = lw.load %blocked[32 * %b + 4 * lane + 32] if
  // CHECK-NEXT:  vector.shuffle %[[OWN]], %[[NEXT]] [1, 2, 3, 4]
  // CHECK-NEXT:  lw.store
  lw.for %b = 0 to 3 {
    %shifted = lw.load %blocked[32 * %b + 32 * ((lane + 1) floordiv 4) + 4 * ((lane + 1) mod 4)] if 4 * %b + lane < 9 : vector<4xf32>
    lw.store %shifted, %out[4 * lane] : vector<4xf32>
  }

  // One element for every lane is loaded if any lane wants it.
  // CHECK:       %[[ONE:.*]] = lw.load %row[0] if %n - 1 >= 0 : f32
  // CHECK-NEXT:  vector.broadcast %[[ONE]]
  // CHECK:       lw.apply select
  %repeated = lw.load %row[0] if lane < %n : vector<4xf32>
  lw.store %repeated, %out[4 * lane] : vector<4xf32>

  // The gaps are not the array's, so only masked loads can take it in runs.
  // AVX512:      lw.load %spread[4 * lane] if {{.*}}lane mod 2
  // SSE:         lw.load %spread[8 * lane] :
  %gathered = lw.load %spread[8 * lane] : vector<4xf32>
  lw.store %gathered, %out[4 * lane] : vector<4xf32>
}

lw.kernel "tails" version 1 stage "traced" {
  %n = lw.size "n"
  %bytes = lw.argument "bytes" int8[6] written
  %long = lw.argument "long" int8[64]
  %floats = lw.argument "floats" float32[3] written
  %words = lw.argument "words" int16[%n]
  %out = lw.argument "out" int16[8] written

  // AVX512-NOT:  vector.shuffle
  // AVX512-NOT:  lw.alloc

  // CHECK:       lw.load %bytes[lane] : vector<4xi8>
  // CHECK:       lw.load %bytes[lane + 4] : vector<2xi8>
  // CHECK:       lw.store {{.*}}, %bytes[lane] : vector<4xi8>
  // CHECK:       lw.store {{.*}}, %bytes[lane + 4] : vector<2xi8>
  %six = lw.load %bytes[lane] if lane < 6 : vector<8xi8>
  lw.store %six, %bytes[lane] if lane < 6 : vector<8xi8>

  // The whole vector lies inside the array.
  // CHECK-NEXT:  lw.load %long[lane] : vector<8xi8>
  // CHECK:       lw.apply select
  %five = lw.load %long[lane] if lane < 5 : vector<8xi8>
  lw.store %five, %bytes[lane] if lane < 4 : vector<8xi8>

  // AVX2 keeps its masked load, but not its slow masked store.
  // AVX2:        lw.load %floats[4 * lane] if lane < 3 : vector<4xf32>
  // SSE:         lw.load %floats[8] : f32
  // CHECK:       lw.store {{.*}}, %floats[4 * lane] : vector<2xf32>
  // CHECK:       lw.store {{.*}}, %floats[8] : f32
  %three = lw.load %floats[4 * lane] if lane < 3 : vector<4xf32>
  lw.store %three, %floats[4 * lane] if lane < 3 : vector<4xf32>

  // A run-time length is copied in one piece for each of its bits.
  // CHECK-NEXT:  lw.alloc "partial" int16[16]
  // CHECK:       lw.load %words{{.*}} : vector<8xi16>
  // CHECK:       lw.load %words{{.*}} : vector<4xi16>
  // CHECK:       lw.load %words{{.*}} : vector<2xi16>
  // CHECK:       lw.load %words{{.*}} : i16
  // CHECK:       lw.load %partial[2 * lane] : vector<8xi16>
  %some = lw.load %words[2 * lane] if lane < %n : vector<8xi16>
  lw.store %some, %out[2 * lane] : vector<8xi16>
}

// A row's maximum stays in a register, and its scratch goes away.
lw.kernel "shared_rows" version 1 {
  %x = lw.argument float32[32, 20]
  %y = lw.result float32[32, 20]
  %most = lw.alloc float32[32]
  lw.loop %i < 32 {
    %m = lw.reduce maximumf %j < 20 : f32 {
      %v = lw.read %x[%i, %j] : f32
      lw.yield %v
    }
    lw.write %m, %most[%i] : f32
  }
  lw.loop %i < 32, %j < 20 {
    %v = lw.read %x[%i, %j] : f32
    %m = lw.read %most[%i] : f32
    %d = arith.subf %v, %m : f32
    lw.write %d, %y[%i, %j] : f32
  }
}
// CHECK-NOT: lw.alloc
// CHECK: lw.loop %i < 32 {
// CHECK-NEXT: [[MOST:%[0-9]+]] = lw.reduce maximumf
// CHECK: lw.loop %j < 20 {
// CHECK: arith.subf %{{[0-9]+}}, [[MOST]]
// -----
// Scratch that a row needs twice shrinks to one row, and is filled inside the reduction that sums it.
// SIZES: 0, 1, 9
lw.kernel "shrunk_scratch" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 20]
  %y = lw.result float32[%n, 20]
  %squares = lw.alloc float32[%n, 20]
  %sums = lw.alloc float32[%n]
  lw.loop %i < %n, %j < 20 {
    %v = lw.read %x[%i, %j] : f32
    %s = arith.mulf %v, %v : f32
    lw.write %s, %squares[%i, %j] : f32
  }
  lw.loop %i < %n {
    %t = lw.reduce addf %j < 20 : f32 {
      %s = lw.read %squares[%i, %j] : f32
      lw.yield %s
    }
    lw.write %t, %sums[%i] : f32
  }
  lw.loop %i < %n, %j < 20 {
    %s = lw.read %squares[%i, %j] : f32
    %t = lw.read %sums[%i] : f32
    %q = arith.subf %s, %t : f32
    lw.write %q, %y[%i, %j] : f32
  }
}
// CHECK: lw.loop %i < %n {
// CHECK-NEXT: lw.alloc "squares" float32[20]
// CHECK-NEXT: lw.reduce addf
// CHECK: lw.write [[SQUARE:%[0-9]+]], %squares[%j]
// CHECK-NEXT: lw.yield [[SQUARE]]
// CHECK: lw.loop %j < 20 {
// -----
// The second loop reads what a later iteration of the first writes.
lw.kernel "reversed_stays_apart" version 1 {
  %x = lw.argument float32[32]
  %y = lw.result float32[32]
  %t = lw.alloc float32[32]
  lw.loop %i < 32 {
    %v = lw.read %x[%i] : f32
    lw.write %v, %t[%i] : f32
  }
  lw.loop %i < 32 {
    %v = lw.read %t[31 - %i] : f32
    lw.write %v, %y[%i] : f32
  }
}
// CHECK: lw.alloc "t" float32[32]
// CHECK: lw.loop %i < 32
// CHECK: lw.loop %i < 32
// -----
// The copy may overlap x, whatever else its body holds.
lw.kernel "copy_to_arguments" version 1 {
  %x = lw.argument float32[64]
  %y = lw.argument float32[64] written
  %z = lw.argument float32[64] written
  %t = lw.alloc float32[64]
  lw.loop %i < 64 {
    %v = lw.read %x[%i] : f32
    lw.write %v, %t[%i] : f32
  }
  lw.loop %j < 64 {
    %v = lw.read %t[%j] : f32
    lw.write %v, %y[%j] : f32
    lw.write %v, %z[%j] : f32
  }
}
// CHECK: lw.loop
// CHECK: lw.loop

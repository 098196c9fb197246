// The last statement needs a total of the whole stage, so it gets a copy of its own.
// SIZES: 0, 5
lw.kernel "after_a_total" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n] written
  %y = lw.result float32[%n]
  %s = lw.alloc "s" float32[%n, %n]
  lw.loop %i < %n, %j < %n {
    %a = lw.read %x[%i] : f32
    %b = lw.read %x[%j] : f32
    %p = arith.mulf %a, %b : f32
    lw.write %p, %s[%i, %j] : f32
  }
  %total = lw.reduce addf %i < %n, %j < %n : f32 {
    %v = lw.read %s[%i, %j] : f32
    lw.yield %v
  }
  lw.loop %i < %n {
    %m = lw.reduce maximumf %j < %n : f32 {
      %v = lw.read %s[%i, %j] : f32
      %d = arith.subf %v, %total : f32
      lw.yield %d
    }
    lw.write %m, %y[%i] : f32
  }
}
// CHECK: arith.mulf
// CHECK: lw.reduce addf
// CHECK: lw.alloc "s"
// CHECK: arith.mulf
// CHECK: lw.reduce maximumf
// -----
// The stage's input has changed by then.
// SIZES: 0, 5
lw.kernel "overwritten" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n] written
  %y = lw.result float32[%n]
  %s = lw.alloc "s" float32[%n, %n]
  lw.loop %i < %n, %j < %n {
    %a = lw.read %x[%i] : f32
    %b = lw.read %x[%j] : f32
    %p = arith.mulf %a, %b : f32
    lw.write %p, %s[%i, %j] : f32
  }
  %total = lw.reduce addf %i < %n, %j < %n : f32 {
    %v = lw.read %s[%i, %j] : f32
    lw.yield %v
  }
  lw.loop %i < %n {
    lw.write %total, %x[%i] : f32
  }
  lw.loop %i < %n {
    %m = lw.reduce maximumf %j < %n : f32 {
      %v = lw.read %s[%i, %j] : f32
      %d = arith.subf %v, %total : f32
      lw.yield %d
    }
    lw.write %m, %y[%i] : f32
  }
}
// CHECK: arith.mulf
// CHECK-NOT: arith.mulf

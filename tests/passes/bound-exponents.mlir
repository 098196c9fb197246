// SIZES: 5, 1
lw.kernel "sums" version 1 {
  %n = lw.size "n"
  %x = lw.argument float32[%n]
  %y = lw.argument float32[%n]
  %z = lw.result float32[2]
  lw.loop %i < 2 {
    %m = lw.reduce maximumf %j < %n : f32 {
      %a = lw.read %x[%j] : f32
      lw.yield %a
    }
    %s = lw.reduce addf %k < %n : f32 {
      %own = lw.read %x[%k] : f32
      %other = lw.read %y[%k] : f32
      %below = arith.subf %own, %m : f32
      %any = arith.subf %other, %m : f32
      %small = math.exp %below : f32
      %large = math.exp %any : f32
      %both = arith.addf %small, %large : f32
      lw.yield %both
    }
    lw.write %s, %z[%i] : f32
  }
}

// CHECK:      %[[BELOW:.*]] = arith.subf
// CHECK-NEXT: %[[ANY:.*]] = arith.subf
// CHECK-NEXT: lw.apply exp.nonpositive %[[BELOW]]
// CHECK-NEXT: math.exp %[[ANY]]

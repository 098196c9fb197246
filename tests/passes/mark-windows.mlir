// SIZES: 2 9 3
lw.kernel "channels_and_taps" version 1 {
  %c = lw.size "c"
  %n = lw.size "n"
  %taps = lw.size "taps"
  %x = lw.argument "x" float32[%c, %n + %taps]
  %w = lw.argument "w" float32[%c, %taps]
  %y = lw.result "y" float32[%n]
  lw.loop %i < %n {
    %0 = lw.reduce addf %k < %c, %r < %taps : f32 {
      %1 = lw.read %x[%k, %i + %r] : f32
      %2 = lw.read %w[%k, %r] : f32
      %3 = arith.mulf %1, %2 : f32
      lw.yield %3
    }
    lw.write %0, %y[%i] : f32
  }
}
// CHECK: lw.size "c"{{$}}
// CHECK-NEXT: lw.size "n"{{$}}
// CHECK-NEXT: lw.size "taps" short
// -----
// SIZES: 9 3
lw.kernel "a_filter_may_be_long" version 1 {
  %n = lw.size "n"
  %taps = lw.size "taps"
  %x = lw.argument "x" float32[%n + %taps]
  %y = lw.result "y" float32[%n]
  lw.loop %i < %n {
    %0 = lw.reduce addf %r < %taps : f32 {
      %1 = lw.read %x[%i + %r] : f32
      lw.yield %1
    }
    lw.write %0, %y[%i] : f32
  }
}
// CHECK: lw.size "taps"{{$}}

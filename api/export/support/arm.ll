; Whether an AArch64 CPU has the kernel's features, as Linux reports them in AT_HWCAP and AT_HWCAP2.

declare i64 @getauxval(i64)

define i1 @cpu_is_supported() {
  %first = call i64 @getauxval(i64 16)
  %second = call i64 @getauxval(i64 26)
  %low = zext i64 %first to i128
  %wide = zext i64 %second to i128
  %high = shl i128 %wide, 64
  %all = or i128 %low, %high
  %present = and i128 %all, $NEEDED
  %supported = icmp eq i128 %present, $NEEDED
  ret i1 %supported
}

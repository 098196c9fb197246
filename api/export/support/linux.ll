; The CPUs that a Linux process may use: its affinity mask, within the quota of its container.

@v2.limits = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@v1.quota = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@v1.period = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"
@first.word = private constant [4 x i8] c"%ld\00"
@second.word = private constant [8 x i8] c"%*s %ld\00"
@to.read = private constant [3 x i8] c"re\00"

declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)

; Returns 0 if there is no such file, or the word is no number.
define i64 @number_in(ptr %path, ptr %format) {
entry:
  %number.at = alloca i64
  store i64 0, ptr %number.at
  %file = call ptr @fopen(ptr %path, ptr @to.read)
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr %format, ptr %number.at)
  call i32 @fclose(ptr %file)
  br label %done
done:
  %number = load i64, ptr %number.at
  ret i64 %number
}

define i64 @within_quota(i64 %cpus, ptr %quota.path, ptr %period.path, ptr %period.format) {
  %quota = call i64 @number_in(ptr %quota.path, ptr @first.word)
  %period = call i64 @number_in(ptr %period.path, ptr %period.format)
  %smaller = call i64 @llvm.smin.i64(i64 %quota, i64 %period)
  %unlimited = icmp sle i64 %smaller, 0
  br i1 %unlimited, label %all, label %cut
all:
  ret i64 %cpus
cut:
  %whole = udiv i64 %quota, %period
  %some = call i64 @llvm.smax.i64(i64 %whole, i64 1)
  %least = call i64 @llvm.smin.i64(i64 %cpus, i64 %some)
  ret i64 %least
}

define i64 @usable_cpus() {
  %mask = alloca [1024 x i8], align 8
  call void @llvm.memset.p0.i64(ptr %mask, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  %count = call i32 @__sched_cpucount(i64 1024, ptr %mask)
  %cpus = sext i32 %count to i64
  %v2 = call i64 @within_quota(i64 %cpus, ptr @v2.limits, ptr @v2.limits, ptr @second.word)
  %v1 = call i64 @within_quota(i64 %v2, ptr @v1.quota, ptr @v1.period, ptr @first.word)
  ret i64 %v1
}

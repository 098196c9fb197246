; What macOS says of its CPUs.

@needed.names = private constant $NEEDED ; Strings, up to an empty one.
@cpus.name = private constant [14 x i8] c"hw.logicalcpu\00"

declare i32 @sysctlbyname(ptr, ptr, ptr, ptr, i64)
declare i64 @strlen(ptr)

; Returns 0 if there is no such name.
define i64 @system_number(ptr %name) {
  %number.at = alloca i64
  %size.at = alloca i64
  store i64 0, ptr %number.at
  store i64 4, ptr %size.at
  call i32 @sysctlbyname(ptr %name, ptr %number.at, ptr %size.at, ptr null, i64 0)
  %number = load i64, ptr %number.at
  ret i64 %number
}

define i64 @usable_cpus() {
  %cpus = call i64 @system_number(ptr @cpus.name)
  ret i64 %cpus
}

define i1 @cpu_is_supported() {
entry:
  br label %each
each:
  %name = phi ptr [@needed.names, %entry], [%next, %ask]
  %length = call i64 @strlen(ptr %name)
  %all = icmp eq i64 %length, 0
  br i1 %all, label %done, label %ask
ask:
  %answer = call i64 @system_number(ptr %name)
  %present = icmp ne i64 %answer, 0
  %next = getelementptr [1 x i8], ptr %name, i64 %length, i64 1
  br i1 %present, label %each, label %done
done:
  ret i1 %all
}

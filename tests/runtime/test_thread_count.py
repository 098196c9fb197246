import os

import pytest

from lanewise.ir.errors import Error
from lanewise.runtime.native import threads


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


V1 = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000\n"}, None),
        ("0::/", {"sys/fs/cgroup/cpu.max": "nonsense"}, None),
        ("0::/pod/app", {"sys/fs/cgroup/pod/cpu.max": "3000 1000", "sys/fs/cgroup/pod/app/cpu.max": "8000 1000"}, 3),
        ("4:cpu,cpuacct:/docker/1f", {V1 + "quota_us": "400000\n", V1 + "period_us": "100000\n"}, 4),
        ("4:cpu,cpuacct:/", {V1 + "quota_us": "-1\n", V1 + "period_us": "100000\n"}, None),
        ("", {}, None),
    ],
)
def test_the_quota_is_the_tightest_of_the_groups(tmp_path, groups, files, expected):
    assert threads.cpu_quota(machine(tmp_path, {"proc/self/cgroup": groups, **files})) == expected


def test_no_control_groups_means_no_quota(tmp_path):
    assert threads.cpu_quota(tmp_path) is None


def test_the_default_follows_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 5, 9}, raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: 16)
    assert threads.default_threads() == 3


def test_the_environment_overrides_the_default(monkeypatch):
    monkeypatch.setenv("LANEWISE_NUM_THREADS", " 37 ")
    assert threads.default_threads() == 37


@pytest.mark.parametrize(
    ("setting", "expected"), [("1", 1), (" 4,2", 4), ("64", 8), ("0", 8), ("", 8), ("many", 8), ("-1", 8)]
)
def test_openmps_limit_holds_unless_ours_is_set(monkeypatch, setting, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: None)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.default_threads() == expected
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "3")
    assert threads.default_threads() == 3


@pytest.mark.parametrize("setting", ["0", "-2", "many", "2.5", "99999"])
def test_a_bad_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv("LANEWISE_NUM_THREADS", setting)
    with pytest.raises(Error, match="LANEWISE_NUM_THREADS"):
        threads.default_threads()

"""What the host's system says of its processor, from made-up reports."""

import pytest

from lanewise.backend import host, targets


def on_linux(monkeypatch, folder, threads, caches):
    files = {"topology/thread_siblings": threads}
    for number, report in enumerate(caches):
        names = ("level", "type", "size", "shared_cpu_map")
        files |= {f"cache/index{number}/{name}": text for name, text in zip(names, report)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    monkeypatch.setattr(host.sys, "platform", "linux")
    monkeypatch.setattr(host, "_FIRST_CPU", folder)
    return {level: size // 1024 for level, size in host.cache_bytes.__wrapped__().items()}


def test_absurd_caches_are_left_out(monkeypatch, tmp_path):
    caches = [("1", "Data", "48K"), ("1", "Instruction", "64K"), ("2", "Unified", "0K"), ("3", "Unified", "junk")]
    assert on_linux(monkeypatch, tmp_path, "1", caches) == {1: 48}


@pytest.mark.parametrize(("threads", "sharing", "l2"), [("1", "f", 512), ("1,00000001", "1,00000001", 2048)])
def test_a_cache_is_divided_among_its_cores_but_not_their_threads(monkeypatch, tmp_path, threads, sharing, l2):
    caches = [("1", "Data", "32K", threads), ("2", "Unified", "2048K", sharing)]
    assert on_linux(monkeypatch, tmp_path, threads, caches) == {1: 32, 2: l2}


def test_macos_gives_features_and_caches_by_name(monkeypatch):
    values = {"l1dcachesize": 131072, "l2cachesize": 12582912, "cpusperl2": 4}
    values = {f"hw.perflevel0.{name}": value for name, value in values.items()} | {"hw.optional.arm.FEAT_DotProd": 1}
    monkeypatch.setattr(host.sys, "platform", "darwin")
    monkeypatch.setattr(host, "_sysctl", lambda name: values.get(name, 0))
    monkeypatch.setattr(host, "is_arm", lambda: True)
    m1 = targets.resolve("apple-m1")
    assert host.cache_bytes.__wrapped__() == {1: m1.l1, 2: m1.l2}
    assert host.features.__wrapped__() == m1.features


@pytest.mark.skipif(not host.is_arm(), reason="reads this CPU's own features")
def test_an_arm_host_uses_all_that_it_has():
    assert (targets.host().name, targets.host().features) == ("aarch64", host.features())
    assert targets.resolve("portable").features == set()

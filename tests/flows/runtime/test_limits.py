import pytest

from flows.runtime.workers import limits

SLURM_JOB = {  # Version 2, with the limits on the job, above the task's own group.
    "proc/self/cgroup": "0::/slurm/job_7/step_0/task_0",
    "sys/fs/cgroup/slurm/job_7/memory.max": str(2**33),
    "sys/fs/cgroup/slurm/job_7/cpu.max": "250000 100000",
    "sys/fs/cgroup/slurm/job_7/step_0/task_0/memory.max": "max",
    "sys/fs/cgroup/slurm/job_7/step_0/task_0/cpu.max": "max 100000",
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/slurm/job_7\n0::/",
    "sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes": str(2**33),
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
    "sys/fs/cgroup/cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": "300000",
    "sys/fs/cgroup/cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize(
    ("files", "expected"), [(SLURM_JOB, (3, 2**33)), (VERSION_1, (3, 2**33)), ({}, (64, 2**40))]
)
def test_workers_are_sized_by_every_enclosing_cgroup(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(limits, "CPU_COUNT", 64)
    monkeypatch.setattr(limits, "MEMORY_LIMIT", 2**40)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (limits.usable_cores(tmp_path), limits.usable_memory(tmp_path)) == expected

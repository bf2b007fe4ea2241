"""The recipes of docs/containers.md, on real Docker and Slurm. `make test-recipes` runs these."""

import json

import pytest
from guest import GUEST, run_in_guest
from harness import BUILD, MIB, groups

pytestmark = pytest.mark.timeout(900)

INSTALL = f"""
    for folder in usr etc; do
        mount -t overlay -o "ro,lowerdir={GUEST.parent}/recipes/$folder:/$folder" overlay /$folder
    done
    mount -t tmpfs run /run
    mount -t tmpfs lib /var/lib
    mkdir /dev/pts && mount -t devpts pts /dev/pts
    busybox ip link set lo up
    # For as long as the latest daemon lives.
    patiently() {{ until "$@"; do kill -0 $! || exit 1; sleep 1; done; }}
"""

DOCKER = f"""
    mount -t tmpfs settings /etc/docker
    # The guest's root cannot be pivoted, and it has no network.
    DOCKER_RAMDISK=1 dockerd --storage-driver=vfs --bridge=none --iptables=false 2>dockerd.log &
    patiently docker version >/dev/null 2>&1
    programs=({BUILD}/{{bin/memtally,lib/libmemtally-capture.so,programs/hog}})
    tar -chP "${{programs[@]}}" $(ldd "${{programs[@]}}" | grep -o '/[^ :]* ' | sort -u) |
        docker import -c "ENV PATH=$PATH" - image
    docker run --network=none --memory 64m --memory-swap 64m \\
        -v memtally:/runs -e MEMTALLY_DIR=/runs -e MEMTALLY_LIVE_DIR=/runs \\
        image memtally run -- hog leak=20 2>killed.err
    echo $? >killed.status
    docker run --network=none --rm -v memtally:/runs -e MEMTALLY_DIR=/runs image \\
        memtally report --json >killed.json
"""

SLURM = """
    # Debian's packages make these links as they are installed.
    mkdir -p /run/slurm/spool /run/links
    for program in /usr/sbin/slurm*-wlm; do
        ln -s "$program" "/run/links/$(basename "$program" -wlm)"
    done
    mount -t overlay -o ro,lowerdir=/run/links:/usr/sbin overlay /usr/sbin
    # Slurm resolves names only on a machine that has an address besides 127.0.0.1.
    busybox ip address add 127.0.0.2/8 dev lo
    export SLURM_CONF=/run/slurm/slurm.conf
    busybox hostname localhost
    printf '%s\\n' ClusterName=test SlurmctldHost=localhost AuthType=auth/none CredType=cred/none \\
        StateSaveLocation=/run/slurm SlurmdSpoolDir=/run/slurm/spool MpiDefault=none \\
        ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup MessageTimeout=60 \\
        SelectType=select/cons_tres SelectTypeParameters=CR_Core_Memory \\
        'NodeName=localhost NodeAddr=127.0.0.1 RealMemory=300' \\
        'PartitionName=all Nodes=localhost Default=YES' >$SLURM_CONF
    printf '%s\\n' ConstrainRAMSpace=yes IgnoreSystemd=yes >/run/slurm/cgroup.conf
    make_cgroup system.slice
    # Slurm 22.05 overlooks the last controller in the list, so that must not be memory.
    for folder in $CGROUPS $CGROUPS/system.slice; do
        echo +cpu +cpuset +memory +pids >$folder/cgroup.subtree_control
    done
    slurmctld -D 2>slurmctld.log &
    make_cgroup system.slice/slurmd.service
    in_cgroup system.slice/slurmd.service slurmd -D -L "$PWD/slurmd.log" 2>/dev/null &
    is_idle() { [[ $(sinfo -ho %t) == idle ]]; }
    patiently is_idle

    printf '%s\\n' '#!/bin/sh' '#SBATCH --mem=64M' 'srun memtally run -- hog leak=20' >job.sh
    sbatch --wait --output=killed.err job.sh
    echo $? >killed.status
    memtally report --json >killed.json
"""


@pytest.mark.parametrize("script", [DOCKER, SLURM], ids=["docker", "slurm"])
def test_a_job_over_its_limit_is_explained(box, script):
    printed = run_in_guest(box, INSTALL + script, memory_mib=1024, timeout=800)
    assert int((box.folder / "killed.status").read_text()) != 0
    assert "Out of memory: confirmed" in (box.folder / "killed.err").read_text(), printed
    report = json.loads((box.folder / "killed.json").read_text())
    assert (report["end"]["signal"], report["end"]["oom"]) == (9, "confirmed")
    assert report["job"]["limit"]["bytes"] == 64 * MIB
    assert groups(report, kind="heap")[0]["bytes"] > 40 * MIB

"""Runs a shell script in a QEMU guest, where the kernel may really kill for memory.

The guest sees the host's files read-only, and the sandbox's folder read-write, at the same paths.
It has no network. Its processor is emulated, so expect a fifth of the usual speed or less.
"""

import shlex
import subprocess
import textwrap

from harness import BUILD, CACHE, PROGRAMS, ROOT

GUEST = CACHE / "guest"

MOUNT_CGROUPS = {
    1: """
        mount -t tmpfs cgroups /sys/fs/cgroup
        CGROUPS=/sys/fs/cgroup/memory LIMIT_FILE=memory.limit_in_bytes
        mkdir $CGROUPS
        mount -t cgroup -o memory memory $CGROUPS
    """,
    2: """
        CGROUPS=/sys/fs/cgroup LIMIT_FILE=memory.max
        mount -t cgroup2 cgroups $CGROUPS
    """,
}

HELPERS = """
    make_cgroup() {
        local parent=$CGROUPS/$(dirname "$1")
        [[ ! -e $parent/cgroup.subtree_control ]] || echo +memory >"$parent/cgroup.subtree_control"
        mkdir "$CGROUPS/$1"
        [[ -z $2 ]] || echo "$2" >"$CGROUPS/$1/$LIMIT_FILE"
    }
    in_cgroup() {
        (echo 0 >"$CGROUPS/$1/cgroup.procs" && exec "${@:2}")
    }
    # The sandbox is on a network file system here, so a run that was cut short is still local.
    bring_runs_home() {
        for run in "$MEMTALLY_DIR"/*; do
            [[ -L $run ]] && target=$(readlink "$run") && rm "$run" && cp -r "$target" "$run"
        done
    }
    trap bring_runs_home EXIT
"""


def run_in_guest(box, script, *, cgroups=2, memory_mib=512, timeout=280):
    """Runs bash source as root in the sandbox's folder, and returns all that it printed.

    `memtally` and the test programs are on its PATH. `make_cgroup NAME [LIMIT]` makes a memory
    cgroup of the given version, and `in_cgroup NAME COMMAND...` runs a command in it. Afterwards
    `box.report()` reads the runs as usual.
    """
    subprocess.run([ROOT / "scripts" / "fetch-guest", GUEST], check=True)
    environment = {
        name: value
        for name, value in box.environment.items()
        if name.startswith(("MEMTALLY", "PYTHON", "HF_")) or name == "HOME"
    }
    environment["PATH"] = f"{BUILD / 'bin'}:{PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin"
    exports = " ".join(shlex.quote(f"{name}={value}") for name, value in environment.items())
    start = f"cd {shlex.quote(str(box.folder))}\nexec >guest.out 2>&1 </dev/null\nexport {exports}"
    parts = (start, MOUNT_CGROUPS[cgroups], HELPERS, script, "touch guest.done")
    (box.folder / "guest.sh").write_text("\n".join(textwrap.dedent(part) for part in parts))
    (box.folder / "guest.folder").write_text(str(box.folder))
    (box.folder / "guest.done").unlink(missing_ok=True)

    share = "local,security_model=none,multidevs=remap"
    command = f"""
        qemu-system-x86_64 -accel tcg -cpu max -m {memory_mib} -nic none -no-reboot
        -nodefaults -display none -serial stdio -kernel {shlex.quote(str(GUEST / "kernel"))}
        -initrd {shlex.quote(str(GUEST / "initramfs"))}
        -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off no_timer_check cryptomgr.notests'
        -virtfs {share},mount_tag=host,path=/,readonly=on -virtfs {share},mount_tag=box,path=.
    """
    console = box.execute(*shlex.split(command), stdin=subprocess.DEVNULL, timeout=timeout)
    output = box.folder / "guest.out"
    printed = output.read_text(errors="replace") if output.exists() else ""
    assert (box.folder / "guest.done").exists(), console.stdout + console.stderr + printed
    return printed

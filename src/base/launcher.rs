//! This process's place in a job, from the variables that its launcher sets.

use super::error::{Error, Result};

/// The rank and the world size. A launcher that runs within another comes first: torchrun or mpirun may run in srun.
/// `SLURM_NTASKS` would not do, as a batch script has it too, and is one process.
const RANK_VARIABLES: [(&str, &str); 6] = [
    ("RANK", "WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];
/// The number of ranks on this machine, in the same order of launchers.
const LOCAL_SIZE_VARIABLES: [&str; 6] = [
    "LOCAL_WORLD_SIZE",
    "PADDLE_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
];

fn variable(name: &str) -> Option<String> {
    // The shell of `srun --pty` has the variables of a whole step, but runs its commands alone.
    // Those of PMI are Slurm's too, unless MPICH's launcher has set them.
    let is_set = |name| std::env::var_os(name).is_some();
    let is_slurms = name.starts_with("SLURM_") || (name.starts_with("PMI_") && !is_set("MPI_LOCALNRANKS"));
    let is_interactive = is_slurms && is_set("SLURM_PTY_PORT");
    std::env::var(name).ok().filter(|text| !text.is_empty() && !is_interactive)
}

fn number(name: &str) -> Result<Option<u64>> {
    let parse = |text: String| {
        text.trim().parse().map_err(|_| Error::invalid(format!("{name} is {text:?}; set it to a number")))
    };
    variable(name).map(parse).transpose()
}

/// The rank and the world size. Fails if the launcher tells only one of them.
pub(crate) fn ranks() -> Result<(u64, u64)> {
    match (number("RANK")?, number("WORLD_SIZE")?) {
        // Lightning's launcher sets no RANK, and on the first node the local rank is the rank.
        (None, Some(size))
            if number("NODE_RANK")? == Some(0)
                && let Some(rank) = number("LOCAL_RANK")? =>
        {
            return Ok((rank, size));
        }
        (None, Some(_)) | (Some(_), None) => {
            return Err(Error::invalid(
                "only one of RANK and WORLD_SIZE is set; set both, or pass rank and world_size",
            ));
        }
        _ => {}
    }
    for (rank, size) in RANK_VARIABLES {
        if let Some(found) = number(rank)?.zip(number(size)?) {
            return Ok(found);
        }
    }
    Ok((0, 1))
}

/// The processes of this job on this machine.
pub(crate) fn local_ranks() -> usize {
    // Slurm lists all nodes, as in "8(x3),4".
    let first_number = |text: String| text.split(['(', ',']).next()?.parse().ok();
    LOCAL_SIZE_VARIABLES.into_iter().find_map(variable).and_then(first_number).unwrap_or(1).max(1)
}

/// The cores that the affinity of a process allows.
#[cfg(target_os = "linux")]
fn affinity(process: u32) -> Option<usize> {
    // SAFETY: `cpu_set_t` is plain bits, and the call only fills it.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        let code = libc::sched_getaffinity(process as _, size_of_val(&cores), &raw mut cores);
        (code == 0).then(|| libc::CPU_COUNT(&cores) as usize)
    }
}

#[cfg(not(target_os = "linux"))]
fn affinity(_: u32) -> Option<usize> {
    None
}

/// This rank's share of the cores that affinity and the cgroup allow.
pub(crate) fn core_share() -> usize {
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let affinities = affinity(std::process::id()).zip(affinity(std::os::unix::process::parent_id()));
    share_of(usable, affinities, local_ranks())
}

/// A launcher that binds each rank to some of its own cores has divided them already. A quota binds all ranks together.
/// `affinities` are the cores of this rank and of its launcher.
fn share_of(usable: usize, affinities: Option<(usize, usize)>, local_ranks: usize) -> usize {
    let of_job = match affinities {
        Some((of_rank, launcher)) if usable == of_rank => launcher.max(of_rank),
        _ => usable,
    };
    (of_job / local_ranks).clamp(1, usable)
}

#[cfg(test)]
mod tests {
    use super::share_of;

    #[test]
    fn cores_are_divided_once() {
        assert_eq!(share_of(112, Some((112, 112)), 8), 14, "unbound");
        assert_eq!(share_of(14, Some((14, 112)), 8), 14, "each rank bound to its own cores");
        assert_eq!(share_of(56, Some((56, 112)), 8), 14, "four ranks bound to each socket");
        assert_eq!(share_of(16, Some((16, 16)), 8), 2, "the whole job confined");
        assert_eq!(share_of(16, Some((112, 112)), 8), 2, "a quota");
        assert_eq!(share_of(4, Some((4, 112)), 1), 4, "taskset");
    }
}

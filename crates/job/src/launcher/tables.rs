//! The option tables of the launchers. `docs/clusters.md` names the source of each.

use super::{Launcher, LauncherKind, OptionSyntax};

const DEFAULTS: Launcher = Launcher {
    kind: LauncherKind::Generic,
    syntax: OptionSyntax::GetoptLong,
    flags: "",
    optional_value: "",
    one_value: "",
    two_values: "",
    output_options: "",
    directory_options: "",
    environment_options: "",
    program_file_options: "",
    transfer_options: "",
    no_transfer_options: None,
    has_scheduler: true,
    supports_mpmd: false,
};

/// Open MPI and Hydra share their commands' names. `-s` is in no arity list, because it takes a value only in Intel MPI.
pub const MPIEXEC: Launcher = Launcher {
    syntax: OptionSyntax::WholeWord,
    flags: "allow-run-as-root bind-to-core bind-to-socket bycore bynode byslot continuous debug-devel debug debug-daemons \
            debug-daemons-file disable-recovery display-allocation display-devel-allocation display-devel-map \
            display-diffable-map display-map display-topo do-not-launch do-not-resolve dvm enable-instant-on-support \
            enable-recovery fwd-mpirun-port get-stack-traces index-argv-by-rank leave-session-attached \
            merge-stderr-to-stdout nolocal nooversubscribe noprefix novm output-proctable oversubscribe pernode q quiet \
            report-bindings report-child-jobs-separately report-state-on-timeout preload-binary set-cwd-to-session-dir \
            show-progress tag-output timestamp-output use-hwthread-cpus use-regexp v verbose V version xml \
            genvnone genvall envnone envall enable-x disable-x disable-auto-cleanup disable-hostname-propagation \
            hybrid-hosts info l pmi-port prepend-rank print-all-exitcodes skip-launch-node aps mps silent-abort \
            print-rank-map prepend-timestamp",
    one_value: "n np c N H host hosts hostfile machinefile machine f default-hostfile rankfile rf x wdir wd gwdir path gpath \
                prefix map-by rank-by bind-to npernode npersocket ppn perhost grr cpu-set cpu-list cpus-per-proc \
                cpus-per-rank stdin timeout tune am output output-filename launcher launcher-exec bootstrap \
                bootstrap-exec launch-agent rmk iface demux envlist genvlist outfile errfile outfile-pattern \
                errfile-pattern prepend-pattern membind topolib preload-files report-pid report-uri display xterm \
                runtime-options personality localhost app configfile cf cartofile debugger hnp max-restarts max-vm-size \
                ompi-server ppr report-events xml-file rankmap memory-alloc-kinds gpus-per-proc nameserver order-nodes \
                usize gtool gtoolfile hosts-group cpu-bind",
    two_values: "mca gmca prtemca pmixmca omca gomca env genv",
    output_options: "output output-filename tag-output timestamp-output xml xterm merge-stderr-to-stdout l prepend-rank \
                     prepend-pattern prepend-timestamp outfile errfile outfile-pattern errfile-pattern",
    directory_options: "wdir wd gwdir",
    environment_options: "x env genv",
    program_file_options: "app configfile",
    transfer_options: "s preload-binary",
    has_scheduler: false,
    supports_mpmd: true,
    ..DEFAULTS
};

pub const PALS_MPIEXEC: Launcher = Launcher {
    syntax: OptionSyntax::WholeWord,
    flags: "configfile envall envnone genvall genvnone transfer no-transfer l label no-label exclusive shared line-buffer \
            no-line-buffer abort-on-failure no-abort-on-failure sstartup no-sstartup",
    one_value: "n np ppn soft host hosts hostlist f hostfile arch wdir path file umask envlist genvlist cpu-bind mem-bind d \
                depth include-tasks exclude-tasks procinfo-file pmi rlimits",
    two_values: "env genv",
    output_options: "l label",
    directory_options: "wdir",
    environment_options: "env genv",
    program_file_options: "configfile",
    no_transfer_options: Some("no-transfer"),
    supports_mpmd: true,
    ..DEFAULTS
};

/// ALPS and PALS.
pub const APRUN: Launcher = Launcher {
    syntax: OptionSyntax::GetoptLongOnly,
    flags: "b bypass-app-transfer B batch-args C reconnect q quiet silent ss strict-memory-containment T sync-output z \
            zone-sort abort-on-failure no-abort-on-failure sstartup no-sstartup help version",
    one_value: "a architecture cc cpu-binding cp cpu-binding-file d cpus-per-pe D debug e environment-override E \
                exclude-node-list exclude-node-list-file F access-mode j cpus-per-cu L node-list l node-list-file m \
                memory-per-pe mpmd-env n pes N pes-per-node p protection-domain p-governor p-state r specialized-cpus R \
                relaunch S pes-per-numa-node sl sn t wdir Z zone-sort-secs procinfo-file pmi",
    directory_options: "wdir",
    environment_options: "e environment-override mpmd-env",
    no_transfer_options: Some("b bypass-app-transfer"),
    supports_mpmd: true,
    ..DEFAULTS
};

/// With the options of the pyxis plugin.
pub const SRUN: Launcher = Launcher {
    kind: LauncherKind::Srun,
    flags: "contiguous X disable-status exact h help H hold l label multi-prog Z no-allocate O overcommit overlap s \
            oversubscribe E preserve-env Q quiet quit-on-interrupt reboot spread-job test-only u unbuffered usage \
            use-min-nodes v verbose V version consolidate-segments spread-segments stepmgr \
            container-mount-home no-container-mount-home container-remap-root no-container-remap-root \
            container-entrypoint no-container-entrypoint container-entrypoint-log container-writable container-readonly",
    optional_value: "bcast compress exclusive I immediate K kill-on-bad-exit nice k no-kill propagate pty resv-ports \
                     send-libs x11 oom-kill-step",
    one_value: "accel-bind A account acctg-freq bb bbf bcast-exclude b begin D chdir cluster-constraint M clusters comment C \
                constraint container container-id S core-spec cores-per-socket cpu-bind cpu_bind cpu-freq cpus-per-gpu c \
                cpus-per-task deadline delay-boot d dependency m distribution epilog e error x exclude export extra B \
                extra-node-info gid gpu-bind gpu-freq G gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags \
                het-group hint i input J job-name jobid L licenses mail-type mail-user mcs-label mem mem-bind mem_bind \
                mem-per-cpu mem-per-gpu mincpus mpi msg-timeout network F nodefile w nodelist N nodes n ntasks \
                ntasks-per-core ntasks-per-gpu ntasks-per-node tasks-per-node ntasks-per-socket open-mode o output p \
                partition power prefer priority profile prolog q qos r relative reservation resources segment signal \
                slurmd-debug sockets-per-node switches task-epilog task-prolog thread-spec T threads threads-per-core t \
                time time-min tmp tres-bind tres-per-task uid W wait wckey \
                container-image container-mounts container-workdir container-name container-save container-env",
    output_options: "o e l output error label",
    directory_options: "D chdir",
    environment_options: "export",
    program_file_options: "multi-prog",
    transfer_options: "bcast",
    supports_mpmd: true,
    ..DEFAULTS
};

pub const FLUX_RUN: Launcher = Launcher {
    kind: LauncherKind::Flux,
    flags: "h help u unbuffered l label-io dry-run debug-emulate x exclusive v verbose quiet",
    one_value: "B bank q queue t time-limit urgency job-name o setopt S setattr add-file dependency requires begin-time \
                signal env env-remove env-file rlimit input output error cwd flags taskmap N nodes n ntasks c \
                cores-per-task g gpus-per-task cores tasks-per-node tasks-per-core gpus-per-node wait-event",
    output_options: "l label-io output error",
    directory_options: "cwd",
    environment_options: "env",
    ..DEFAULTS
};

pub const MPIRUN_RSH: Launcher = Launcher {
    kind: LauncherKind::MpirunRsh,
    syntax: OptionSyntax::GetoptLongOnly,
    flags: "debug xterm show help v tv legacy startedByTv dpm fastssh export export-all rsh ssh",
    one_value: "n np ppn hostfile launcher spawnfile config dpmspawn sg sparehosts",
    output_options: "xterm",
    program_file_options: "config",
    has_scheduler: false,
    ..DEFAULTS
};

/// A macro, because `concat!` takes only literals.
macro_rules! jsrun_value_options {
    () => {
        "a tasks_per_rs p np c cpu_per_rs d launch_distribution g gpu_per_rs K rs_per_socket l latency_priority m \
         memory_per_rs n nrs r rs_per_host e stdio_mode f appfile I stdin_rank k stdio_stderr o stdio_stdout t stdio_input h \
         chdir A allocate_only erf_input erf_output erf_output_pidx H launch_node_task J use_reservation L use_spindle M \
         smpiargs P pre_post_exec S save_resources U use_resources x exclude_hosts X exit_on_error Z progress \
         print_placement b bind D env_no_propagate E env F env_eval"
    };
}

pub const JSRUN: Launcher = Launcher {
    flags: "i immediate ? help usage V version",
    one_value: jsrun_value_options!(),
    output_options: "e stdio_mode k stdio_stderr o stdio_stdout",
    directory_options: "h chdir",
    environment_options: "E env",
    program_file_options: "f appfile",
    ..DEFAULTS
};

/// LLNL's front end to `jsrun`, which also takes `jsrun`'s options.
pub const LRUN: Launcher = Launcher {
    flags: "i immediate ? help usage V version 1 v adv_map pack nolbind",
    optional_value: "core",
    one_value: concat!(
        jsrun_value_options!(),
        " T N W threads smt mpibind gpubind core_delay core_cpu core_gpu core_kill"
    ),
    ..JSRUN
};

/// TACC's front end to the site's `mpiexec`.
pub const IBRUN: Launcher =
    Launcher { syntax: OptionSyntax::WholeWord, one_value: "n np o", supports_mpmd: true, ..DEFAULTS };

/// Each long option also exists with underscores.
pub const TORCHRUN: Launcher = Launcher {
    kind: LauncherKind::Torchrun,
    flags: "h help standalone m module no-python run-path virtual-local-rank",
    one_value: "nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval \
                start-method event-log-handler role log-dir r redirects t tee log-line-prefix-template local-ranks-filter \
                duplicate-stdout-filters duplicate-stderr-filters node-rank master-addr master-port local-addr logs-specs \
                numa-binding signals-to-handle shutdown-timeout",
    output_options: "r redirects t tee local-ranks-filter",
    has_scheduler: false,
    ..DEFAULTS
};

/*
 * Keeps each large feature's code together, apart from what every boot runs. The kernel reads and
 * maps a program in blocks, so a run then does not pay for a feature that it never calls.
 * The functions in order.txt have been placed before this is read.
 * The patterns match functions' names. One that matches too much or too little only costs time.
 */
SECTIONS {
    .text.features : {
        /*
         * The first pattern that matches wins, and these keep what every boot runs out of the
         * features below. Identical functions are merged, so a common one may bear a feature's name.
         */
        *(.text.*drop_in_place* .text.*5btree* .text.*7raw_vec* .text.*_5alloc3vec* .text.*copy_from_slice*)
        *(.text.*hyper_rustls* .text.*4ring6digest* .text.*4ring3cpu* .text.ring_core_*sha256* .text.ring_core_*cpuid*)
        *(.text.*4spec6images* .text.*4spec5azure* .text.*4spec8registry* .text.*8Resolver* .text.*Resolver$GT$* .text.*8problems17h*)
        *(.text.*apply..volumes..Services* .text.*9next_boot* .text.*5fstab* .text.*6Ledger6commit* .text.*guarded_places*)
        *(.text.*mask_document* .text.*reap_orphans* .text.*7Scripts5files* .text.*get_required_usage*)
        *(.text.*4plan7service* .text.*5rules7kubelet* .text.*5rules5types* .text.*5rules5table*)

        *(.text.*rustls* .text.*webpki* .text.*4ring* .text.ring_core_*)
        *(.text.*aws_* .text.*autoscaling* .text.*regex_lite* .text.*xmlparser* .text.*tracing..instrument* .text.*4sha2* .text.*3aws6caller*)
        *(.text.*4kube* .text.*kube..* .text.*agent5watch* .text.*agent5drain*)
        *(.text.*2h2* .text.*h2..* .text.*prost* .text.*4grpc* .text.*grpc..* .text.*5apply6images7pulling* .text.*Transport$GT$4call*)
        *(.text.*7storage* .text.*storage..* .text.*walkdir*)
        *(.text.*azure*)
        *(.text.*3cce* .text.*cce..*)
        *(.text.*mail_parser* .text.*miniz_oxide* .text.*flate2*)
        *(.text.*formats* .text.*hcl_* .text.*winnow*)
        *(.text.*3cel* .text.*cel..*)
        *(.text.*rehearsal* .text.*schemars* .text.*similar* .text.*help_template*)
        *(.text.*clap_builder6output* .text.*clap_builder5error* .text.*clap_builder..error* .text.*strsim*)
        *(.text.*3cli4plan* .text.*agent7startup* .text.*3cli6status* .text.*3cli9waterfall* .text.*3cli7offline*)
        *(.text.*3cli8rehearse* .text.*3cli4diff* .text.*3cli5clear* .text.*3cli5facts* .text.*3cli7changes*)
        *(.text.*6doctor* .text.*doctor..* .text.*stand_in* .text.*5input4call* .text.*5input7scripts*)
        *(.text.*8document5shell*)
        *(.text.*7kubeadm* .text.*7rancher* .text.*8existing* .text.*9additions*)
        *(.text.*agent5fetch* .text.*9expansion* .text.*8hardware* .text.*8layering*7include* .text.*8layering*6branch* .text.*9condition*)
        *(.text.*10registries* .text.*8registry* .text.*5clash* .text.*5apply6kernel* .text.*3aws5store* .text.*4spec6remote* .text.*8template*)
        *(.text.*5rules10containerd* .text.*5rules7mending* .text.*script_syntax*)
        *(.text.*bundle* .text.*3tar* .text.*tar..*)
        *(.text.*failure_path* .text.*5apply5clear* .text.*7masking* .text.*hyper6server* .text.*hyper..server*)
        *(.text.*5apply6script* .text.*11shell_parts* .text.*4host7process* .text.*5tokio7process* .text.*4host5block*)
        *(.text.*icu_* .text.*zerovec* .text.*zerotrie* .text.*punycode*)
        *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*libunwind*)
        /* Sorting more than twenty items. */
        *(.text.*quicksort* .text.*drift*)
    }
} INSERT AFTER .text;

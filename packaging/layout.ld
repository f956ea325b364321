/*
 * Keeps each large feature's code together, apart from what every boot runs. The kernel reads and
 * maps a program in blocks, so a run then does not pay for a feature that it never calls.
 * The patterns match functions' names. One that matches too much or too little only costs time.
 */
SECTIONS {
    .text.features : {
        *(.text.*rustls* .text.*webpki* .text.*4ring* .text.ring_core_*)
        *(.text.*aws_* .text.*autoscaling* .text.*regex_lite* .text.*xmlparser*)
        *(.text.*4kube* .text.*kube..* .text.*agent5watch* .text.*agent5drain*)
        *(.text.*7storage* .text.*storage..* .text.*walkdir*)
        *(.text.*azure*)
        *(.text.*3cce* .text.*cce..*)
        *(.text.*mail_parser* .text.*miniz_oxide* .text.*flate2*)
        *(.text.*formats* .text.*hcl_* .text.*winnow*)
        *(.text.*3cel* .text.*cel..*)
        *(.text.*rehearsal* .text.*schemars* .text.*similar* .text.*help_template*)
        *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle*)
        /* Sorting more than twenty items. */
        *(.text.*quicksort* .text.*drift*)
    }
} INSERT AFTER .text;

//! Units as operators write them. One test holds nodeboot to this table, and another systemd.

pub const PROGRAM: &str = "/opt/units/kubelet";
pub const HOST_NAME: &str = "worker-7.corp.example";
const UNIT: &str = "/usr/lib/systemd/system/kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/50-theirs.conf";
const VARIABLES: &str = "/etc/units/kubelet.env";

pub struct Case {
    /// The last `--hostname-override` that the kubelet gets.
    pub name: &'static str,
    pub files: Vec<(&'static str, String)>,
}

pub fn cases() -> Vec<Case> {
    let case = |name, service: &str, more: &[(&'static str, &str)]| {
        let unit = format!("[Service]\n{}\n", service.replace('§', PROGRAM));
        let more = (more.iter()).map(|(path, text)| (*path, text.replace('§', PROGRAM)));
        let files = [(UNIT, unit)].into_iter().chain(more).collect();
        Case { name, files }
    };
    let from_file = "Environment=ARGS=--hostname-override=unit\n\
                     EnvironmentFile=-/etc/units/%N.env\nExecStart=§ $ARGS";
    vec![
        case(
            "live",
            "ExecStart=§ \\\n  --hostname-override=live \\\n#  --hostname-override=dead \\\n  ; it's gone\n  --v=2",
            &[],
        ),
        case(HOST_NAME, "ExecStart=-§ --hostname-override=%H", &[]),
        case(
            "worker-7-kubelet",
            "Environment=NAME=%l\nExecStart=@§ other --hostname-override ${NAME}-%N${NONE}",
            &[],
        ),
        case(
            "whole",
            "Environment='A=--hostname-override=whole' \"B=--v=1 --hostname-override=split\"\n\
             ExecStart=§ $A ${B}",
            &[],
        ),
        case(
            "escaped",
            "ExecStart=§ \"--hostname-override=\\x65scap\\145d\" '--x=\"'",
            &[],
        ),
        case(
            "literal",
            "Environment=A=--hostname-override=expanded\nExecStart=:§ --hostname-override=literal $A",
            &[],
        ),
        case(
            "kept",
            "Environment=A=--hostname-override=reset\nEnvironment=\n\
             Environment=B=--hostname-override=unset\nUnsetEnvironment=B\n\
             ExecStart=§ --hostname-override=kept $A $B\n\
             [X-Notes]\nExecStart=§ --hostname-override=note",
            &[],
        ),
        case(
            "windows",
            "ExecStart=§ --hostname-override=replaced",
            &[(
                DROP_IN,
                "\u{feff}[Service]\r\nExecStart=\r\nExecStart = § \\\r\n --hostname-override=windows\r\n",
            )],
        ),
        case(
            "quoted",
            from_file,
            &[(
                VARIABLES,
                "; it's a comment\nARGS = \"--v=1\n  --hostname-override=\\\"quo\\\nted\\\"\"\n\
                 export ARGS=--hostname-override=exported\n",
            )],
        ),
        case(
            "bare",
            from_file,
            &[(
                VARIABLES,
                "ARGS=--x='a b' \\\n --hostname-override='bare'  \r\n",
            )],
        ),
        case(
            "last",
            "EnvironmentFile=/etc/units/*.env\nExecStart=§ --hostname-override=${NAME}",
            &[
                ("/etc/units/z.env", "NAME='last'"),
                (VARIABLES, "NAME=first"),
            ],
        ),
        case(
            "everyones",
            "ExecStart=§ --hostname-override=${NAME}",
            &[(
                "/etc/systemd/system/service.d/50-all.conf",
                "[Service]\nEnvironment=NAME=everyones\n",
            )],
        ),
        case(
            "managers",
            "ExecStart=§ --hostname-override=${NAME}",
            &[(
                "/etc/systemd/system.conf.d/50-all.conf",
                "[Manager]\nDefaultEnvironment=NAME=managers\n",
            )],
        ),
    ]
}

//! `rankscope view HOST:DIR`, from this machine to a node of the cluster that runs a real sshd.

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, Started, eventually, require};

/// The node gets an ordinary user whose login prints a line and is the only one to have rankscope on its path.
const SSHD: &str = r#"#!/bin/bash
set -e
cd "$(dirname "$0")"
{ grep -v ^sshd: /etc/passwd; echo "sshd:x:990:990::/:/bin/false"; echo "ada:*:4321:4321::$PWD/home:/bin/bash"; } >passwd
mount --bind passwd /etc/passwd
mkdir -p /var/empty
exec "$1/bin/sshd" -D -e -f /dev/null -h "$PWD/host_key" -p 2222 -o PidFile=none -o StrictModes=no     -o AllowTcpForwarding=no -o AuthorizedKeysFile="$PWD/key.pub"
"#;
const RUN: &str = r#"my runs/it's "$HOME""#;

fn start_sshd(lab: &Lab) -> Started {
    lab.write("sshd.sh", SSHD);
    lab.write(
        "home/.bash_profile",
        &format!("printf Welcome; read -r; PATH=$PATH:{}", lab.path("bin").display()),
    );
    lab.write(
        "bin/ssh",
        "#!/bin/sh\nexec \"$REPOSITORY/target/tools/openssh/bin/ssh\" -F \"$HOME/ssh_config\" \"$@\"\n",
    );
    lab.write("bin/xdg-open", "#!/bin/sh\necho \"$1\" >\"$HOME/opened\"\n");
    let address = lab.ok(r#"awk '$2 == "n1" { printf $1 }' "$CLUSTER_DIR/hosts""#);
    let options = "User ada\nPort 2222\nIdentityFile key\nBatchMode yes\nRequestTTY force\nStrictHostKeyChecking no\nUserKnownHostsFile known";
    lab.write("ssh_config", &format!("Host closed\nPort 2223\nHost *\nHostName {address}\n{options}\n"));
    lab.ok(r#"for key in key host_key; do "$REPOSITORY/target/tools/openssh/bin/ssh-keygen" -q -t ed25519 -N '' -f $key; done"#);
    let sshd = lab.start(
        r#""$REPOSITORY/slurm/cluster.sh" enter n1 unshare --mount "$PWD/sshd.sh" "$REPOSITORY/target/tools/openssh""#,
    );
    assert!(
        eventually("sshd", || Some(sshd.stderr()).filter(|said| said.ends_with('\n'))).contains("listening")
    );
    sshd
}

fn servers(lab: &Lab) -> usize {
    lab.on_node("n1", "pgrep -u 4321 -x rankscope || true").lines().count()
}

#[test]
fn a_run_on_the_cluster_opens_in_the_browser_here_and_its_server_ends_with_the_connection() {
    require!(Cluster, Tool("openssh"), Tool("browser"), Program("node"));
    let lab = Lab::on_cluster();
    let _sshd = start_sshd(&lab);
    let mut unpack = lab.command(
        r#"mkdir -p "home/$0" && tar -xzf "$REPOSITORY/tests/fixtures/applications/lammps.tar.gz" -C "home/$0" \
           --strip-components 3 lammps/uneven-1/run && chown -R 4321 home"#,
    );
    assert!(unpack.arg(RUN).status().unwrap().success());
    lab.write("argument", &format!("login:~/{RUN}"));
    let view = |options: &str| {
        let view = lab.start(&format!(r#"exec rankscope view "$(cat argument)" {options}"#));
        eventually("the address", || {
            assert!(!view.stderr().contains("error"));
            view.stdout().starts_with("Open http://localhost:").then_some(())
        });
        assert_eq!(servers(&lab), 1);
        view
    };
    let await_no_server = || eventually("the server's end", || (servers(&lab) == 0).then_some(()));

    let first = view("");
    let opened = lab.await_file("opened");
    assert!(!first.stdout().contains(opened.rsplit('/').next().unwrap()), "the token is on a command line");
    assert!(lab.browse("opened.js", &[&opened]).contains("PairLJCut::compute"));
    assert!(!lab.on_node("n1", "ss -Hltnp").contains("rankscope"));
    // The connection drops.
    lab.ok(&format!("pkill -KILL -P {} -x ssh", first.id()));
    let ended = first.wait();
    assert!(ended.status.code() == Some(1) && String::from_utf8_lossy(&ended.stderr).contains("was lost"));
    await_no_server();

    for (options, end) in
        [("--no-browser", Started::signal as fn(&Started, i32)), ("--step 0", Started::signal_group)]
    {
        let view = view(options);
        end(&view, if options == "--no-browser" { libc::SIGKILL } else { libc::SIGINT });
        await_no_server();
    }

    for (arguments, reason) in [
        ("login:nowhere", "nowhere does not exist"),
        ("closed:run", "ssh could not connect to closed"),
        ("login:run --remote-command elsewhere/rankscope", "--remote-command 'module load"),
        ("login:run -o page.html", "-o needs the run on this machine"),
    ] {
        let output = lab.sh(&format!("rankscope view {arguments}"));
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(reason),
            "{arguments}"
        );
    }
}

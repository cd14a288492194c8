//! `restore`.

use std::path::PathBuf;

use anyhow::bail;
use sshledger_outlets::{RestoreRequest, Restored, archive::ArchiveSource, restore};
use sshledger_policy as policy;
use sshledger_replay::query::Outside;

use super::{
    Context, Usage,
    bucket::Bucket,
    evidence::Known,
    examining::Keys,
    output,
    output::{fields, note, or_blank},
};
use crate::{
    control,
    control::{Door, Progress},
};

#[derive(clap::Args)]
#[command(
    after_help = "To keep the signing key and the credentials, first copy secrets/ and secret.lock or secret.key from a backup \
    into the new home."
)]
pub struct Restore {
    /// s3://BUCKET/PREFIX or a directory; or give it with --from
    #[arg(value_name = "ARCHIVE")]
    archive: Option<PathBuf>,
    /// Which gateway, if the archive has several
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    /// Restore the undamaged events of a damaged archive, and record the loss
    #[arg(long)]
    accept_loss: bool,
    /// For a drill: the new home writes to none of the original's archives and sinks
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    bucket: Bucket,
}

impl Restore {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let ((Some(address), None) | (None, Some(address))) = (&self.archive, &door.bundle) else {
            bail!(Usage("name one archive, as in `sshledger restore s3://BUCKET/PREFIX`".into()));
        };
        let trust = Outside { key: self.keys.read()?, ..self.known.read(door)? }.trust()?;
        let (location, credentials) = self.bucket.open(address)?;
        let source = ArchiveSource::open(&location, credentials.as_ref())?;
        let logs = source.logs(self.gateway.as_deref())?;
        let gateways: Vec<_> = logs.iter().filter_map(|log| log.name.as_ref()).map(|name| &name.gateway[..]).collect();
        let Some(log) = logs.first().filter(|_| gateways.windows(2).all(|pair| pair[0] == pair[1])) else {
            bail!(Usage(format!("the archive has the gateways {}. Choose one with --gateway", gateways.join(", "))));
        };
        let Some(home) = Door { bundle: None, ..door.clone() }.take_home()? else {
            bail!("a gateway is running on {}. Restore into a new directory with --home", door.home.display());
        };
        let by = control::actor(rustix::process::getuid().as_raw());
        let has_key = !trust.keys.is_empty();
        let request = RestoreRequest { by, trust, accept_loss: self.accept_loss, detach: self.detach };
        let (key, _) = door.store_key()?;
        let mut progress = Progress::default();
        let restored = restore(&home, &key, log, request, &mut |done, all| progress.show(done, all));
        drop(progress);
        let restored = restored?;
        out.show(&restored, account)?;
        if !has_key && !restored.key_kept {
            note(
                "\nCAUTION: no key vouched for this archive, and whoever can write to it could have added rules and \
                 hosts. Check that with `sshledger verify --from ARCHIVE --key KEY`.",
            );
        }
        note(&format!(
            "\nWhat ran or was changed after the archive's end is not known, so agents are halted. Make sure that the \
             old gateway is off, and check rules, agents, people and erasures. Then: sshledger serve, and sshledger \
             resume. Give these commands --home {}",
            policy::quote(&door.home.to_string_lossy())
        ));
        Ok(())
    }
}

fn account(restored: &Restored) -> String {
    let count = |number: u64, what: &str| or_blank((number > 0).then(|| format!("{number} {what}")));
    let lines = |calls: &[_]| calls.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    let new_key = "nothing vouches for this key; give it to those who verify";
    let unsafe_keys = "idempotency keys of erased calls no longer block a repeat";
    let fields = fields([
        ("gateway", or_blank(restored.gateway.as_ref())),
        ("damage", or_blank(restored.damage.as_ref())),
        ("kept", format!("{} events, up to {}", restored.kept_events, output::time(restored.ends_at))),
        ("LOST", count(restored.lost_events, "later events, or more")),
        ("LOST", count(restored.lost_bodies, "bodies of kept events")),
        ("interrupted", lines(&restored.interrupted)),
        ("jobs lost", lines(&restored.lost_jobs)),
        ("CAUTION", count(restored.forgotten_keys, unsafe_keys)),
        ("to do", restored.missing_secrets.join("\n")),
        ("key", restored.key.clone()),
        ("NEW KEY", or_blank((!restored.key_kept).then_some(new_key))),
    ]);
    format!("Restored into a new epoch\n{fields}")
}

//! The flags that say who is an admin, and how people sign in to the dashboard.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use keylane_dashboard::{Oidc, OidcOptions};
use keylane_store::catalog::Catalog;

#[derive(clap::Args)]
#[group(id = "sign-in")]
#[command(next_help_heading = "Signing in")]
pub struct Args {
    /// A token that works on every project. Without one, there is no admin access
    #[arg(long, env = "KEYLANE_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// A file with the admin token. If it is missing, one is generated, and a single-use sign-in link is printed
    #[arg(long, env = "KEYLANE_ADMIN_TOKEN_FILE", value_name = "FILE", conflicts_with = "admin_token")]
    admin_token_file: Option<PathBuf>,
    /// The URL of an OpenID Connect provider
    #[arg(long, env = "KEYLANE_OIDC_ISSUER", value_name = "URL", requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// The client whose redirect URI is this dashboard's `/sign-in/callback`
    #[arg(long, env = "KEYLANE_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Leave it out for a public client
    #[arg(long, env = "KEYLANE_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,
    /// A PEM file of certificate authorities to trust for the provider, besides the system's
    #[arg(long, env = "KEYLANE_OIDC_CA_FILE", value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,
    /// Scopes to ask for, besides `openid`
    #[arg(
        long,
        env = "KEYLANE_OIDC_SCOPES",
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "profile,email"
    )]
    oidc_scopes: Vec<String>,
    /// The claim that lists a person's groups, such as `cognito:groups` or `realm_access.roles`
    #[arg(long, env = "KEYLANE_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// Groups whose members may do everything in the dashboard
    #[arg(long, env = "KEYLANE_OIDC_ADMIN_GROUPS", value_name = "LIST", value_delimiter = ',')]
    oidc_admin_groups: Vec<String>,
}

impl Args {
    /// The token, and whether it was generated just now.
    pub fn admin_token(&self) -> Result<(Option<String>, bool)> {
        let (token, is_new) = match &self.admin_token_file {
            Some(file) => {
                let kept = keep_secret(file);
                let (token, is_new) =
                    kept.with_context(|| format!("cannot keep the admin token in {}", file.display()))?;
                (Some(token), is_new)
            }
            None => (self.admin_token.clone(), false),
        };
        // A token from a file often ends with a line break, which no header can carry.
        Ok((token.map(|token| token.trim().to_owned()), is_new))
    }

    pub fn admin_groups(&self) -> Vec<String> {
        self.oidc_admin_groups.iter().filter(|group| !group.is_empty()).cloned().collect()
    }

    pub fn oidc(&self) -> Result<Option<Oidc>> {
        let Some((issuer, client_id)) = self.oidc_issuer.clone().zip(self.oidc_client_id.clone()) else {
            return Ok(None);
        };
        let scopes = self.oidc_scopes.iter().map(|scope| scope.trim()).filter(|scope| !["", "openid"].contains(scope));
        let read =
            |file: &PathBuf| fs::read(file).with_context(|| format!("cannot read --oidc-ca-file {}", file.display()));
        let options = OidcOptions {
            issuer,
            client_id,
            client_secret: self.oidc_client_secret.as_deref().map(|secret| secret.trim().to_owned()),
            scopes: ["openid"].into_iter().chain(scopes).collect::<Vec<_>>().join(" "),
            authorities: self.oidc_ca_file.as_ref().map(read).transpose()?,
            groups_claim: self.oidc_groups_claim.clone(),
        };
        Oidc::new(options).map(Some).map_err(|advice| anyhow!(advice))
    }
}

/// What a file holds, and whether it was missing and so has just been generated.
pub fn keep_secret(file: &Path) -> io::Result<(String, bool)> {
    let is_new = !file.exists();
    if is_new {
        write_secret(file, &Catalog::generate_secret())?;
    }
    Ok((fs::read_to_string(file)?, is_new))
}

/// Only its owner can read the file.
pub fn write_secret(file: &Path, secret: &str) -> io::Result<()> {
    let mut options = fs::OpenOptions::new();
    file.parent().map(fs::create_dir_all).transpose()?;
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    writeln!(options.write(true).create(true).truncate(true).open(file)?, "{secret}")
}

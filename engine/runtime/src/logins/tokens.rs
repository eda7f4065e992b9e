//! Logging in with a JSON Web Token in place of a password.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use lanemq_core::{Identity, LoginError, Name, Proof};
use serde_json::{Map, Value};

use super::Directory;
use super::keys::{KeySet, KeySource, Keys};

/// The issuer's clock may be this many seconds ahead of ours.
const MAX_CLOCK_LEAD: u64 = 5;
const MAX_USER_BYTES: usize = 1024;

const UNKNOWN_KEY: LoginError = LoginError::Token("auth.jwt.jwks does not have its key");
const WRONG_SIGNATURE: LoginError = LoginError::Token("its signature is wrong");
const EXPIRED: LoginError = LoginError::Token("it has expired");

type Claims = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenConfig {
    pub keys: KeySource,
    pub issuer: String,
    pub audience: String,
    pub user_claim: String,
    pub roles_claim: String,
}

impl TokenConfig {
    /// The keys may move to another place, and a token still means the same.
    pub fn terms(&self) -> Name {
        format!("{:?}", [&self.issuer, &self.audience, &self.user_claim, &self.roles_claim]).into()
    }
}

pub(super) struct Tokens {
    config: TokenConfig,
    terms: Name,
    keys: Keys,
}

/// A token has three parts, and the first is a JSON object in base64.
pub(super) fn is_token(password: &[u8]) -> bool {
    // These are `{"`, `{ ` and `{` with a line break, in Base64.
    [&b"eyJ"[..], b"eyI", b"eyA", b"ewo", b"ew0"].iter().any(|start| password.starts_with(start))
        && password.split(|&byte| byte == b'.').count() == 3
}

/// A name with dots may also lead into objects, as Keycloak's `realm_access.roles` does.
fn claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        claim(claims.get(outer)?.as_object()?, inner)
    })
}

impl Tokens {
    pub fn start(config: TokenConfig) -> Self {
        Self { keys: Keys::start(config.keys.clone()), terms: config.terms(), config }
    }

    pub fn config(&self) -> &TokenConfig {
        &self.config
    }

    pub async fn verify(&self, token: &[u8], directory: &Directory) -> Result<Identity, LoginError> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| LoginError::Token("its header cannot be read, or names no algorithm of signatures"))?;
        if header.crit.is_some() {
            return Err(LoginError::Token("it has critical extensions"));
        }
        let claims = match self.decode(token, &header, &self.keys.current()) {
            // Without ids, only a wrong signature shows that there may be a new key.
            Err(error) if error == UNKNOWN_KEY || (error == WRONG_SIGNATURE && header.kid.is_none()) => {
                let refreshed = self.keys.refreshed().await.filter(|set| !set.has_failed);
                let unavailable = LoginError::Unavailable("the keys of auth.jwt.jwks cannot be read");
                self.decode(token, &header, &refreshed.ok_or(unavailable)?)?
            }
            claims => claims?,
        };
        let expires_at_ms = claims.get("exp").and_then(Value::as_f64).map_or(0, |seconds| (seconds * 1000.0) as u64);
        if expires_at_ms <= crate::wall_clock().0 {
            return Err(EXPIRED);
        }
        let user = claim(&claims, &self.config.user_claim).and_then(Value::as_str);
        let user = user.filter(|user| (1..=MAX_USER_BYTES).contains(&user.len()));
        let user = user.ok_or(LoginError::Token("it has no name under auth.jwt.user_claim"))?;
        let roles = match claim(&claims, &self.config.roles_claim) {
            Some(Value::String(names)) => directory.known_roles(names.split(' ')),
            Some(Value::Array(names)) => directory.known_roles(names.iter().filter_map(Value::as_str)),
            None | Some(Value::Null) => directory.known_roles(std::iter::empty()),
            Some(_) => return Err(LoginError::Token("it has neither a list nor text under auth.jwt.roles_claim")),
        };
        Ok(Identity {
            user: Some(user.into()),
            roles,
            proof: Proof::Token { terms: self.terms.clone(), expires_at_ms },
            namespace: None,
        })
    }

    fn decode(&self, token: &[u8], header: &Header, set: &KeySet) -> Result<Claims, LoginError> {
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.config.issuer]);
        validation.set_audience(&[&self.config.audience]);
        validation.validate_nbf = true;
        validation.leeway = MAX_CLOCK_LEAD;
        let mut refusal = UNKNOWN_KEY;
        for key in set.keys().iter().filter(|key| key.is_named_by(header)) {
            if !key.is_for(header.alg) {
                if refusal == UNKNOWN_KEY {
                    refusal = LoginError::Token("its algorithm is not that of its key");
                }
                continue;
            }
            let error = match jsonwebtoken::decode(token, &key.key, &validation) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) => error.into_kind(),
            };
            return Err(match error {
                ErrorKind::InvalidSignature => {
                    refusal = WRONG_SIGNATURE;
                    continue;
                }
                ErrorKind::ExpiredSignature => EXPIRED,
                ErrorKind::ImmatureSignature => LoginError::Token("it is not valid yet"),
                ErrorKind::InvalidIssuer => LoginError::Token("its issuer is not auth.jwt.issuer"),
                ErrorKind::InvalidAudience => LoginError::Token("its audience is not auth.jwt.audience"),
                ErrorKind::MissingRequiredClaim(_) => LoginError::Token("it lacks exp, iss or aud"),
                _ => LoginError::Token("it cannot be read"),
            });
        }
        Err(refusal)
    }
}

//! What the OpenAPI description says beyond the routes themselves.

use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, InfoBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa::{OpenApi as _, PartialSchema, ToSchema};

use crate::{PREFIX, scope};

/// Any route can give these.
const ERRORS: [(&str, &str); 2] = [
    (
        "4XX",
        "The request is refused: 400 malformed, 401 no login, 403 no right, 404 no such thing, 409 not in this state, 412 changed since it was read, 413 too large, 429 no room.",
    ),
    ("503", "The broker cannot serve now. Try again."),
];

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what `Problem` writes")]
struct Error {
    /// The cause, and what to do about it.
    error: String,
}

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Error, crate::schema::GroupOrder, crate::schema::WaitingFor)))]
struct Shared;

fn operations(path: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut path.get, &mut path.put, &mut path.patch, &mut path.post, &mut path.delete].into_iter().flatten()
}

pub fn complete(mut description: OpenApi) -> OpenApi {
    let about = "Send, receive and manage. With users configured, every route needs HTTP Basic or a Bearer token. All but those tagged `messages` or `login` need an admin, or a monitor to read them.";
    description.info =
        InfoBuilder::new().title("lanemq").version(env!("CARGO_PKG_VERSION")).description(Some(about)).build();
    description.merge(Shared::openapi());
    // The empty one is for a broker without users.
    let mut security = vec![SecurityRequirement::default()];
    for (name, scheme) in [("bearer", HttpAuthScheme::Bearer), ("basic", HttpAuthScheme::Basic)] {
        description
            .components
            .get_or_insert_default()
            .add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
        security.insert(0, SecurityRequirement::new(name, [""; 0]));
    }
    description.security = Some(security);
    for (_, path) in
        description.paths.paths.iter_mut().filter(|(path, _)| !scope::is_only_about_broker(&path[PREFIX.len()..]))
    {
        let namespace = ParameterBuilder::new()
            .name(scope::PARAMETER)
            .parameter_in(ParameterIn::Query)
            .description(Some("By default, the user's own."))
            .schema(Some(String::schema()));
        let namespace = namespace.build();
        for operation in operations(path) {
            operation.parameters.get_or_insert_default().push(namespace.clone().into());
        }
    }
    for operation in description.paths.paths.values_mut().flat_map(operations) {
        for (status, meaning) in ERRORS {
            let content = Content::new(Some(Ref::from_schema_name(Error::name())));
            let response = ResponseBuilder::new().description(meaning).content("application/json", content);
            operation.responses.responses.insert(status.into(), response.into());
        }
    }
    description
}

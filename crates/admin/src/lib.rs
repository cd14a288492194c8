//! What people do to a gateway, and ask of it. Every door sends the same [`requests`].

pub mod address;
pub mod clients;
mod expiry;
mod gateway;
pub mod host_log;
pub mod human;
pub mod import;
pub mod inquiry;
pub mod lenient;
pub mod notices;
mod oauth;
pub mod operator;
pub mod requests;
pub mod sso;
mod text_file;

pub use self::{gateway::Gateway, text_file::text_file};

//! Why a key or a certificate cannot be used.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum KeyError {
    #[error("the key is encrypted, and needs its passphrase")]
    NeedsPassphrase,
    #[error("the passphrase does not decrypt the key")]
    WrongPassphrase,
    #[error("this is a public key or a certificate; the private key is usually the same file without `.pub`")]
    PublicKey,
    #[error("this is not a whole Ed25519, ECDSA or RSA private key in OpenSSH, PEM, PKCS#8 or PuTTY format")]
    Unreadable,
    #[error("the key is encrypted in an old way that is not supported; `ssh-keygen -p -f FILE` converts it")]
    OldEncryption,
    #[error("the key lives on a security token, so it works only through an SSH agent")]
    OnToken,
    #[error("this is not a public key of the form `<algorithm> <base64>`")]
    NotHostKey,
    #[error("this is not a public key or a user certificate; its file name usually ends in `.pub`")]
    NotPublicKey,
    #[error("this is not an OpenSSH user certificate; its file name usually ends in `-cert.pub`")]
    NotUserCertificate,
    #[error("the certificate is for another key, {0}")]
    CertificateOfOtherKey(String),
}

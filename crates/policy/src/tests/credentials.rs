use sshledger_events::Verdict::{Allow, Refuse};

use super::*;
use sshledger_masking::redact_credentials;

#[test]
fn a_secret_is_refused_and_masked() {
    // The secret stands between the guillemets.
    for marked in [
        "mysql -uroot -p«hunter2» shop",
        "mysqldump -e 'select 1; x' -p«'a b'» && ssh -p 22 x",
        "docker exec db sh -c 'mysql -p«hunter2»'",
        "psql postgres://app:«hunter2»@db/shop",
        "redis-cli -u redis://:«p@ss»@db",
        "DB_PASSWORD=«hunter2» ./migrate",
        "export API_TOKEN=«\"a b\"»; PGPASSWORD=«'$ecret1'» psql",
        "docker run -e \"DB_PASS=«two words»\" -e AWS_SECRET_ACCESS_KEY=«a/b+c» x",
        "tool --password=«hunter2» --api-key «abc123» --verbose",
        "java -Dspring.datasource.password=«hunter2» -jar x",
        "kubectl create secret generic x --from-literal=password=«hunter2»",
        "curl 'https://x/?a=1&access_token=«abc123»'",
        "curl -H 'Authorization: Bearer «abc.def»' x",
        "curl -H \"authorization: «abc»\" -H 'X-Api-Key: «def»' x",
        "curl -su admin:«hunter2» x",
        "curl --user 'admin:«hunter2»' x",
        "curl -d '{\"user\":\"a\",\"password\": \"«hunter 2»\"}' x",
        "sshpass -p «hunter2» ssh -p 22 x",
        "redis-cli -h db -a «hunter2» ping",
        "docker login -u a -p «hunter2»",
        "echo «hunter2» | sudo -S ls",
        "echo 'app:«hunter2»' | chpasswd",
        "openssl rsa -passin pass:«hunter2»",
        "psql -c \"ALTER USER app WITH PASSWORD '«hunter2»'\"",
        "cat > c.yml <<E\n  POSTGRES_PASSWORD: «hunter2»\r\nE",
        "echo '«-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNz\n-----END OPENSSH PRIVATE KEY-----»' > k",
        "echo '«-----BEGIN RSA PRIVATE KEY-----\nMIIEow cut off»",
        "gh auth «ghp_0123456789abcdefghijklmn»",
        "PASSWORD=«'unclosed é»",
        "it's the login with password=«hünter2» that fails",
    ] {
        let text = marked.replace(['«', '»'], "");
        let masked: String = marked.split(['«', '»']).enumerate().map(|(i, s)| [s, "[REDACTED]"][i % 2]).collect();
        assert_eq!(redact_credentials(&text), Some(masked.clone()));
        assert_eq!(redact_credentials(&masked), None);
        mode(Mode::Auto).expect(Refuse, &[&text]);
    }
}

#[test]
fn references_and_look_alikes_pass() {
    #[rustfmt::skip]
    mode(Mode::Auto).expect(Allow, &[
        "DB_PASSWORD=$PW ./migrate", "PASSWORD=\"${PW}\" x", "TOKEN=$(cat t) x", "TOKEN=`cat t` x", "PASSWORD= x",
        "PASSWORD='' x", "mkdir -p /srv/a && docker run -p 80:80 nginx", "ssh -p 22 x", "mysql -p shop", "mysql -p\"$PW\"",
        "mysql -P3306 --protocol=tcp", "mysql -e 'select 1'; cp -pr a b", "find /var/lib/mysql -print", "ls /etc/mysql -pl",
        "docker run --name mysql -p3306:3306 x", "tool --password-file=/run/pw --password-stdin", "PASSWORD_FILE=/run/pw x",
        "tool --password --verbose", "psql postgres://app:$PW@db/shop", "psql postgres://app@db:5432/shop",
        "curl http://x:8080/a@b", "curl -H \"Authorization: Bearer $TOKEN\" x", "curl -u \"a:$PW\" x", "curl -u a x",
        "grep 'Authorization: Bearer' log", "grep -i authorization: log", "grep -e 'password=' -e 'token=' f",
        "grep \"PASSWORD=.*\" f", "sed 's/PASSWORD=.*/PASSWORD=***/' f", "grep -l -- '-----BEGIN RSA PRIVATE KEY-----' a",
        "MAX_TOKENS=100 USE_TOKEN=true BYPASS=all x", "echo \"$PW\" | sudo -S ls", "ssh -o PasswordAuthentication=no x",
        "grep 'PASSWORD=ab.*9' f", "grep 'Failed password for' log", "sort --key=2 f", "docker build --secret id=a .", "echo \"token=$TOKEN\"",
        "echo $T | docker login -u a --password-stdin", "printf '%s' \"$T\" | docker login --password-stdin",
    ]);
}

#[test]
fn a_connection_can_let_credentials_through_and_grounds_still_hide_them() {
    let mut setup = mode(Mode::Ask);
    setup.connection.allow_inline_credentials = true;
    let decision = setup.decide(command("mysql -phunter2"));
    assert_eq!(decision.decision, Verdict::Ask);
    assert!(!format!("{decision:?}").contains("hunter2"));
}

codes! { "Configuration":
    INVALID = "config-invalid", Error, Setup, Operator, "etcd rejects a setting",
        "etcd exits before it looks at its data. Common causes are a value after a boolean flag, a setting given both as \
         a flag and as a variable (fatal from 3.4), a flag that this release does not have, and a host name in a listen URL.", "Correct the line.";
    MISREAD = "config-misread", Warning, Setup, Operator, "etcd does not get the value that a line seems to set",
        "systemd, a shell, the kubelet and etcd's YAML each have their own rules. systemd keeps a comment after a \
         value as part of the value, and skips lines with `export`. Only a shell expands `${NAME}` in a file of \
         variables. A shell keeps the carriage return of a Windows line end. If this changes etcd's directories or \
         breaks a script, it is an error.",
        "Correct the line.";
    UNKNOWN_VALUE = "config-unknown-value", Note, Setup, Operator, "A setting could not be checked",
        "Its value is known only when etcd starts, is set under a condition, or names a file on a volume that is not a \
         host directory. If the setting could affect the data, this is a warning.",
        "To check the setting, write its actual value in a copy of the configuration.";
    DATA_DIR = "config-data-dir", Error, Setup, Operator, "The configured data directory holds no member",
        "etcd would create a new, empty cluster there, or join a cluster with an empty WAL. The usual causes are a \
         volume that is not mounted, a hostPath that has changed, or a new member name when the default data directory \
         is used.",
        "Point --data-dir at the directory that holds `member`. For a first start, pass --allow-empty.";
    WAL_DIR = "config-wal-dir", Error, Setup, Operator, "The configured WAL directory holds no WAL",
        "etcd treats this as a first start and begins a new WAL with the old db. It then drops writes or hangs.",
        "Point --wal-dir at the directory that holds the `.wal` files, or leave it out if they are in `member/wal`.";
    NAME = "config-name", Warning, Setup, Operator, "The configured name is not this member's name",
        "etcd takes its identity from the directory and renames the member. If the name belongs to another member, the \
         directory or the configuration is probably on the wrong host, and this is an error.",
        "Make sure that this directory belongs with this configuration.";
    PEER_URL = "config-peer-url", Error, Setup, Operator,
        "The member does not listen on the address that its peers use",
        "After the first start, etcd uses the stored peer URLs and ignores --initial-advertise-peer-urls. If all \
         members have moved, they cannot find each other and there is no leader. A single-member cluster still runs, \
         so for it this is a warning.",
        "If the stored address is the right one, correct the setting. If the members have moved, run `etcdfsck member readdress --map OLD=NEW` on each.";
    INITIAL_CLUSTER = "config-initial-cluster", Warning, Setup, Operator, "--initial-cluster disagrees with the stored membership",
        "etcd ignores the flag once it has a WAL, so editing the flag does not add, move or remove a member. etcd uses \
         the flag again if the directory is ever emptied.",
        "Change members with `etcdctl member` or `etcdfsck member`, and update the flag to match.";
    FORCE_NEW_CLUSTER = "config-force-new-cluster", Error, Setup, Operator, "--force-new-cluster is still set",
        "At every start, etcd permanently removes all other members. If there are no other members, this is a warning.",
        "Remove the setting.";
    QUOTA = "config-quota", Error, Setup, Offer(Shrink), "The db is larger than its quota",
        "etcd starts, but the first write raises the NOSPACE alarm, and the cluster then refuses puts. If \
         the db is within 10% of the quota, this is a warning.",
        "Run `etcdfsck shrink`, or raise --quota-backend-bytes.";
    CERT_UNREADABLE = "cert-unreadable", Error, Setup, Operator, "A certificate or key cannot be loaded",
        "etcd exits when it cannot load the files for a TLS listener.", "Restore the file, or correct its path.";
    CERT_KEY = "cert-key-mismatch", Error, Setup, Operator, "A certificate does not match its key",
        "etcd exits with `private key does not match public key`. Usually only one of the two was renewed.",
        "Install the matching pair.";
    CERT_EXPIRED = "cert-expired", Error, Setup, Operator, "A certificate has expired, or is not valid yet",
        "etcd starts, but everyone who verifies the certificate refuses it. In the last 30 days before it expires, \
         this is a warning.",
        "Renew the certificate. If it is not valid yet, check the clock.";
    CERT_CA = "cert-untrusted", Error, Setup, Operator, "A certificate is not signed by the configured CA",
        "Peers with the same CA refuse this member. For a server certificate this is a warning, because clients may \
         trust another CA. But etcd also uses that certificate to connect to itself, so its JSON gateway fails.",
        "Install a certificate from the configured CA, or add the certificate's CA to the CA file.";
    CERT_ADDRESS = "cert-address", Error, Setup, Operator, "A certificate does not cover an advertised address",
        "Anyone who connects to that address refuses the certificate. Only subject alternative names count, not the \
         common name.",
        "Issue a certificate that lists the address.";
    CERT_USAGE = "cert-usage", Error, Setup, Operator, "A certificate does not allow a usage that etcd needs",
        "etcd uses its certificates both as a server and as a client: it connects to its peers, and to itself for the \
         JSON gateway. With a server-only certificate, etcd logs `tls: bad certificate` when it connects to itself. \
         gRPC clients still work, so that case is a warning.",
        "Issue the certificate with both serverAuth and clientAuth.";
    PROBE = "config-probe", Error, Setup, Operator, "A probe cannot pass with these settings",
        "The kubelet kills a healthy etcd again and again. The kubelet has no client certificate, so it cannot probe a \
         port that requires one.",
        "Probe a plain http:// address from --listen-metrics-urls.";
    CLIENT_URL = "client-url", Error, Setup, Operator, "Clients connect to an address that etcd does not listen on",
        "The URL given with --client-url has an address, port or scheme that is not in --listen-client-urls. If etcd \
         listens on only some of a host name's addresses, this is a warning.",
        "Correct the client's URL or the name's entry in /etc/hosts, or make etcd listen on that address too.";
}

codes! { "Configuration":
    INVALID = "config-invalid", Error, Setup, Operator, "etcd rejects a setting",
        "etcd exits before it looks at its data. Common causes are a value after a boolean flag, a setting given both as \
         a flag and as a variable (fatal from 3.4), a flag that this release does not have, and a host name in a listen URL.", "Correct the line.";
    MISREAD = "config-misread", Warning, Setup, Operator, "etcd does not get what a line seems to say",
        "systemd, a shell, the kubelet and etcd's YAML each have their own rules. systemd keeps a comment after a value \
         and skips `export`; only a shell fills in `${NAME}` in a file of variables; a shell keeps the carriage return of a \
         Windows line end. Where that changes etcd's directories or breaks a script, this is an error.", "Correct the line.";
    UNKNOWN_VALUE = "config-unknown-value", Note, Setup, Operator, "A setting could not be checked",
        "Its value is filled in only when etcd starts, is set under a condition, or names a file on a volume that is no \
         host directory. Where that could change what becomes of the data, this is a warning.",
        "To have it checked, write the value out in a copy of the configuration.";
    DATA_DIR = "config-data-dir", Error, Setup, Operator, "The configured data directory holds no member",
        "etcd would found a new, empty cluster there, or join with an empty log. The usual causes are a volume that is \
         not mounted, a hostPath that has changed, and a new name where the directory is left to its default.",
        "Point --data-dir at the directory that holds `member`. For a first start, pass --allow-empty.";
    WAL_DIR = "config-wal-dir", Error, Setup, Operator, "The configured WAL directory holds no log",
        "etcd takes that for a first start and begins a new log beside the old backend, and then drops writes or hangs.",
        "Point --wal-dir at the directory that holds the `.wal` files, or leave it out if they are in `member/wal`.";
    NAME = "config-name", Warning, Setup, Operator, "The configured name is not this member's",
        "etcd takes its identity from the directory and renames the member. If the name is another member's, the \
         directory or the configuration is probably on the wrong host, which is an error.",
        "Make sure that this directory belongs with this configuration.";
    PEER_URL = "config-peer-url", Error, Setup, Operator, "The member does not listen where its peers dial it",
        "After the first start the stored peer URLs count, and --initial-advertise-peer-urls is ignored. Once all \
         members have moved, none finds another and there is no leader. A sole voter runs, so there it is a warning.",
        "If the stored address is the right one, correct the setting. If the members have moved, run `etcdfsck member readdress --map OLD=NEW` on each.";
    INITIAL_CLUSTER = "config-initial-cluster", Warning, Setup, Operator, "--initial-cluster disagrees with the stored membership",
        "etcd ignores the flag once it has a log, so editing it adds, moves or removes no member. It counts again if the \
         directory is ever emptied.", "Change members with `etcdctl member` or `etcdfsck member`, and make the flag agree.";
    FORCE_NEW_CLUSTER = "config-force-new-cluster", Error, Setup, Operator, "--force-new-cluster is still set",
        "At every start etcd removes all other members for good. While there are none, this is a warning.",
        "Remove the setting.";
    QUOTA = "config-quota", Error, Setup, Offer(Shrink), "The backend is larger than its quota",
        "etcd starts, but the first write raises the NOSPACE alarm and the cluster takes no more. Within a tenth of the \
         quota, this is a warning.", "Run `etcdfsck shrink`, or raise --quota-backend-bytes.";
    CERT_UNREADABLE = "cert-unreadable", Error, Setup, Operator, "A certificate or key cannot be loaded",
        "etcd exits when it cannot load the files for a TLS listener.", "Restore the file, or correct its path.";
    CERT_KEY = "cert-key-mismatch", Error, Setup, Operator, "A certificate does not belong to its key",
        "etcd exits with `private key does not match public key`. Usually only one of the two was renewed.",
        "Install the matching pair.";
    CERT_EXPIRED = "cert-expired", Error, Setup, Operator, "A certificate has expired, or is not valid yet",
        "etcd starts, but everyone who verifies the certificate refuses it. In its last 30 days, this is a warning.",
        "Renew the certificate; if it is not valid yet, look at the clock.";
    CERT_CA = "cert-untrusted", Error, Setup, Operator, "A certificate is not signed by the configured CA",
        "Peers with the same CA refuse this member. For a server certificate it is a warning: clients may trust another \
         CA, but etcd also presents it to itself, and its JSON gateway then fails.",
        "Install a certificate from that CA, or add its own CA to the file.";
    CERT_ADDRESS = "cert-address", Error, Setup, Operator, "A certificate does not cover an advertised address",
        "Whoever dials that address refuses the certificate. Only subject alternative names count, not the common name.",
        "Issue a certificate that lists the address.";
    CERT_USAGE = "cert-usage", Error, Setup, Operator, "A certificate may not be used as etcd uses it",
        "etcd presents its certificates both as a server and as a client: to its peers, and to itself for the JSON \
         gateway. With a server-only certificate it logs `tls: bad certificate` while dialling itself; gRPC clients \
         still work, so that case is a warning.", "Issue the certificate with both serverAuth and clientAuth.";
    PROBE = "config-probe", Error, Setup, Operator, "A probe cannot pass with these settings",
        "The kubelet kills a healthy etcd again and again. It has no client certificate, so it cannot probe a port that \
         demands one.", "Probe a plain http:// address from --listen-metrics-urls.";
    CLIENT_URL = "client-url", Error, Setup, Operator, "Clients dial an address that etcd does not serve",
        "The URL given with --client-url leads to an address, port or scheme that is not in --listen-client-urls. If \
         only some of a name's addresses miss, this is a warning.",
        "Correct the client's URL or the name's entry in /etc/hosts, or have etcd listen there too.";
}

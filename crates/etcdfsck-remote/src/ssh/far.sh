#!/bin/sh
# What runs on the other host. It arrives on standard input, followed by one call, and only reads.
# The statuses are those of `Failure` in call.rs.

export LC_ALL=C

# A login script may print anything before this.
begin() {
	printf '\netcdfsck-begins %s\n' "$1"
}

require() {
	if [ ! -e "$1" ]; then
		# A directory that may not be entered hides whether it holds the rest.
		above=$1
		while [ ! -e "$above" ]; do
			above=$(dirname "$above")
		done
		[ ! -d "$above" ] || [ -x "$above" ] || exit 71
		exit 70
	fi
	[ -r "$1" ] || exit 71
	[ ! -d "$1" ] || [ -x "$1" ] || exit 71
	[ ! -d "$1/member" ] || [ -r "$1/member" ] || exit 71
}

# So that a mistyped path does not fetch a whole disk.
may_be_etcd() {
	[ -d "$1" ] || return 0
	for sign in "$1"/member "$1"/snap/db "$1"/snap/*.snap "$1"/wal/*.wal "$1"/*.wal "$1"/proxy/cluster "$1"/default/member \
		"$1"/*.etcd/member "$1"/data/*/member "$1"/data-trashcan "$1"/myid "$1"/var/etcd "$1"/etcd.backup.gz; do
		[ ! -e "$sign" ] || return 0
	done
	[ -z "$(find "$1/." ! -name . -prune ! -name lost+found)" ]
}

# The second argument says whether to do without even a moment's shared lock.
is_in_use() {
	for db in "$1" "$1"/member/snap/db "$1"/snap/db "$1"/../snap/db "$1"/default/member/snap/db \
		"$1"/*.etcd/member/snap/db "$1"/data/*/member/snap/db "$1"/var/etcd/*/member/snap/db; do
		if [ ! -f "$db" ] || [ ! -r "$db" ]; then
			continue
		elif [ "$2" = stopped ] && command -v flock >/dev/null; then
			flock -n -s 9 9<"$db" || return 0
		elif grep -q "FLOCK.* WRITE .*:$(stat -L -c %i "$db") " /proc/locks; then
			return 0
		fi
	done
	return 1
}

stamps() {
	find -L "$@" -name lost+found -prune -o -type f -exec stat -L -c '%i %s %y %n' {} +
}

# Either leaves next to nothing of a segment's preallocated zeros.
pack() {
	if command -v zstd >/dev/null; then zstd -q -1 -c; else gzip -1 -c; fi
}

# fetch stopped|live PATH [WAL_DIR]
fetch() {
	mode=$1 path=$2 state=stopped
	require "$path"
	may_be_etcd "$path" || exit 73
	wal_dir=${3:-$2}
	require "$wal_dir"
	cd / || exit
	# Not every tar can leave a name out, or pack nothing.
	set -- ./dev/null
	for top in ".$path" ".$wal_dir"; do
		[ -d "$top" ] || set -- "$@" "$top"
		for entry in "$top"/* "$top"/.[!.]*; do
			[ ! -e "$entry" ] || [ "${entry##*/}" = lost+found ] || set -- "$@" "$entry"
		done
		[ "$wal_dir" != "$path" ] || break
	done
	before=$(stamps "$@") || exit
	if is_in_use "$path" "$mode"; then
		[ "$mode" = live ] || exit 72
		state=running
		# A write in the same tick of the clock as the last one would leave the time as it is.
		sleep 1
		[ "$(stamps "$@")" = "$before" ] || exit 74
	fi
	begin $state
	exec 4>&1
	status=$({ { tar -c -h -f - "$@"; echo $? >&3; } | pack >&4; } 3>&1) || exit
	[ "$(stamps "$@")" = "$before" ] || exit 74
	exit "$status"
}

list() {
	require "$1"
	cd "$1" || exit
	begin list
	find . -name lost+found -prune -o -type f -exec stat -c '%s %Y %Z %n' {} +
}

send() {
	require "$1"
	begin file
	cat "$1"
}

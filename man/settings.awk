# Copies a manual page, with the rows of base/settings.c's table in place of its line @SETTINGS@.
# The first input is that file after the preprocessor: a program that printed the table could not
# run in a cross build.

# The string literals after ".KEY =" in `row`, joined, as roff text.
function field(row, key,    text) {
	if (!match(row, "\\." key " *= *(\"[^\"\\\\]*\" *)+,")) {
		print "settings.awk: no plain string ." key " in: " row >"/dev/stderr"
		exit 1
	}
	text = substr(row, RSTART, RLENGTH)
	sub(/^[^"]*"/, "", text)
	sub(/" *,$/, "", text)
	gsub(/" *"/, "", text)
	gsub(/\^/, "\\(ha", text)
	return text
}

function print_settings(    rows, count, i) {
	sub(/.*mv_setting_table\[\] *= *\{/, "", source)
	sub(/\} *;.*/, "", source)
	count = split(source, rows, /\} *, *\{/)
	# The last row ends the table.
	for (i = 1; i < count; i++) {
		print ".TP\n.B FI_MPIVERBS_" field(rows[i], "name")
		print field(rows[i], "help")
		print "Takes " field(rows[i], "range") "."
		print "Default:\n.BR " field(rows[i], "fallback") " ."
	}
}

NR == FNR {
	gsub(/\t/, " ")
	if (!/^#/)
		source = source " " $0
	next
}

$0 == "@SETTINGS@" {
	print_settings()
	next
}

{ print }

# Gives NAME=STATE for each file here, where the state of one that is not whole is `torn`.
look() {
    local name first middle last
    for name in *; do
        [ -e "$name" ] || continue
        read -r first middle last < "$name" && [[ $first == "$last" && ${#middle} == 200000 ]] || first=torn
        printf '%s=%s ' "$name" "$first"
    done
}

fn main() -> std::io::Result<()> {
    tonic_prost_build::configure().btree_map(".").compile_protos(&["rowpump.proto"], &["."])
}

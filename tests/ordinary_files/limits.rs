//! Just past each stated limit. The files are compressed, and far larger than a reader may hold.

use crate::harness::Sandbox;

/// `start`, and then 4 GiB of `filling`.
fn endless(name: &str, start: &str, filling: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.python(&format!(
        "import pyarrow as pa
pack = lambda text: pa.compress(text.encode(), 'zstd', asbytes=True)
open({name:?}, 'wb').write(pack({start:?}) + pack({filling:?} * ((16 << 20) // len({filling:?}))) * 256)"
    ));
    sandbox
}

#[test]
fn a_quote_that_is_never_closed_in_a_huge_file_is_refused() {
    let sandbox = endless("in.csv", "a,b\n1,\"x\n", &format!("2,{}\n", "y".repeat(100)));
    sandbox.rowpump("copy in.csv out.csv").exits(1, &["in.csv, line 2", "128 MiB", "quote"]);
}

#[test]
fn a_row_of_endless_fields_is_refused() {
    endless("in.csv", "a,b\n", ",").rowpump("copy in.csv out.csv").exits(1, &["in.csv, line 2", "20000 are allowed"]);
}

#[test]
fn columns_are_limited() {
    let header = (0..=20_000).map(|number| format!("c{number}")).collect::<Vec<_>>().join(",");
    Sandbox::with(&[("in.csv", &header)])
        .rowpump("copy in.csv out.csv")
        .exits(1, &["20001 columns", "20000 are allowed"]);
}

#[test]
fn a_field_of_many_megabytes_is_an_ordinary_one() {
    let text = format!("a,b\n1,\"{}\"\n2,z\n", "a line,\n".repeat(1 << 20));
    assert!(Sandbox::with(&[("in.csv", &text)]).rows("in.csv") == text);
}

/// The archive only claims the size, which shows that it is not unpacked first.
#[test]
fn the_texts_of_a_workbook_are_limited_whatever_size_it_claims() {
    for (size, words) in [("(1 << 30) + 1", ["sharedStrings.xml", "1024 are allowed"]), ("100", ["in.xlsx", "damaged"])]
    {
        let sandbox = Sandbox::with(&[("in.csv", "a\nx\n")]);
        sandbox.rowpump("copy in.csv plain.xlsx").ok();
        sandbox.python(&format!(
            "import zipfile
plain, texts = zipfile.ZipFile('plain.xlsx'), 'xl/sharedStrings.xml'
with zipfile.ZipFile('in.xlsx', 'w', zipfile.ZIP_DEFLATED) as book:
    for name in set(plain.namelist()) - {{texts}}:
        book.writestr(name, plain.read(name))
    book.writestr(texts, '<sst>' + '<si><t>x</t></si>' * 10000 + '</sst>')
    book.getinfo(texts).file_size = {size}"
        ));
        sandbox.rowpump("copy in.xlsx out.csv").exits(1, &words);
    }
}

//! Small packages, written as the designers of 2008 and of 2014 would save them.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Of2008,
    Of2014,
}

pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;").replace('\n', "&#xA;")
}

fn properties(all: &[(&str, &str)]) -> String {
    let each = all.iter().map(|(name, value)| format!(r#"<property name="{name}">{}</property>"#, escaped(value)));
    format!("<properties>{}</properties>", each.collect::<String>())
}

/// `name type`, where a type is such as `i4`, `wstr(9)` or `numeric(5,2)`; then any dispositions, error's first.
fn column(written: &str) -> (&str, String) {
    let [name, kind, dispositions @ ..] = &written.split(' ').collect::<Vec<_>>()[..] else { panic!("{written}") };
    let (kind, size) = kind.trim_end_matches(')').split_once('(').unwrap_or((kind, "0"));
    let size = size.split_once(',').map_or(format!(r#"length="{size}""#), |(precision, scale)| {
        format!(r#"precision="{precision}" scale="{scale}""#)
    });
    (name, format!(r#"name="{name}" dataType="{kind}" {size} {}"#, handling(dispositions)))
}

fn handling(dispositions: &[&str]) -> String {
    let both = ["error", "truncation"].iter().zip(dispositions);
    both.map(|(kind, disposition)| format!(r#"{kind}RowDisposition="{disposition}" "#)).collect()
}

/// A data flow. A column is known by its name, which stands for the last one that was given that name.
pub struct Flow {
    format: Format,
    ids: HashMap<String, String>,
    count: usize,
    components: String,
    paths: String,
    pub connections: Vec<String>,
}

impl Flow {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            ids: HashMap::new(),
            count: 0,
            components: String::new(),
            paths: String::new(),
            connections: Vec::new(),
        }
    }

    /// A new id, as an attribute, which is known as `key` from now on.
    fn id(&mut self, key: &str) -> String {
        self.count += 1;
        let (attribute, id) = match self.format {
            Format::Of2008 => ("id", self.count.to_string()),
            Format::Of2014 => ("refId", format!(r"Package\Flow\{}.Columns[{key}]", self.count)),
        };
        self.ids.insert(key.into(), id.clone());
        format!(r#"{attribute}="{id}""#)
    }

    /// With each `{key}` as a reference to that id. In 2008 only an expression has `#` before one.
    fn references(&self, text: &str, mark: &str) -> String {
        self.ids.iter().fold(text.into(), |text, (key, id)| {
            let reference = if self.format == Format::Of2008 { format!("{mark}{id}") } else { format!("#{{{id}}}") };
            text.replace(&format!("{{{key}}}"), &reference)
        })
    }

    fn properties(&self, all: &[(&str, &str)]) -> String {
        let filled: Vec<_> = all
            .iter()
            .map(|(name, value)| self.references(value, if *name == "Expression" { "#" } else { "" }))
            .collect();
        properties(&all.iter().zip(&filled).map(|((name, _), value)| (*name, &**value)).collect::<Vec<_>>())
    }

    /// An input column, which is known as `in NAME`.
    pub fn reads(&mut self, name: &str, attributes: &str, own: &[(&str, &str)]) -> String {
        let (id, own) = (self.id(&format!("in {name}")), self.properties(own));
        format!(r#"<inputColumn {id} lineageId="{}" {attributes}>{own}</inputColumn>"#, self.ids[name])
    }

    pub fn makes(&mut self, written: &str, attributes: &str, own: &[(&str, &str)]) -> String {
        let ((name, kind), own) = (column(written), self.properties(own));
        let id = self.id(name);
        format!(r#"<outputColumn {id} lineageId="{}" {kind} {attributes}>{own}</outputColumn>"#, self.ids[name])
    }

    pub fn input(&mut self, from: &str, attributes: &str, columns: &str, externals: &str) -> String {
        let id = self.id("input");
        self.paths += &format!(r#"<path startId="{}" endId="{}"/>"#, self.ids[from], self.ids["input"]);
        format!(r#"<input {id} name="Input" {attributes}><inputColumns>{columns}</inputColumns>{externals}</input>"#)
    }

    /// It is known as `name`.
    pub fn output(&mut self, name: &str, attributes: &str, own: &[(&str, &str)], columns: &str) -> String {
        let (id, own) = (self.id(name), self.properties(own));
        format!(r#"<output {id} name="{name}" {attributes}>{own}<outputColumns>{columns}</outputColumns></output>"#)
    }

    /// It is known as `NAME errors`, and has these columns before its own two.
    pub fn errors(&mut self, name: &str, columns: &str) -> String {
        let codes = [("ErrorCode i4", 1), ("ErrorColumn i4", 2)]
            .map(|(own, flags)| self.makes(own, &format!(r#"specialFlags="{flags}""#), &[]));
        self.output(&format!("{name} errors"), r#"isErrorOut="true""#, &[], &(columns.to_owned() + &*codes.concat()))
    }

    pub fn component(
        &mut self,
        class: &str,
        name: &str,
        connection: &str,
        own: &[(&str, &str)],
        inputs: &str,
        outputs: &str,
    ) {
        let class = match self.format {
            Format::Of2008 if class == "FlatFileSource" => r#"{5ACD952A-F16A-41D8-A681-713640837664}""#.into(),
            Format::Of2008 => format!(r#"{{00000000-0000}}" contactInfo="{class};Microsoft Corporation""#),
            Format::Of2014 => format!(r#"Microsoft.{class}""#),
        };
        self.components += &format!(
            r#"<component name="{name}" componentClassID="{class}>{}<connections><connection
            connectionManagerID="{{{connection}}}"/></connections><inputs>{inputs}</inputs><outputs>{outputs}</outputs></component>"#,
            properties(own)
        );
    }

    /// Each column of the file or the table, and one of the component's that maps to it.
    fn mapped(&mut self, columns: &[&str], mut own: impl FnMut(&mut Self, &str, &str) -> String) -> (String, String) {
        let (mut externals, mut mapped) = (String::new(), String::new());
        for written in columns {
            let (written, from) = written.split_once(" < ").unwrap_or((written, written));
            externals += &format!("<externalMetadataColumn {} {}/>", self.id("external"), column(written).1);
            let mapping = format!(r#"externalMetadataColumnId="{}""#, self.ids["external"]);
            mapped += &own(self, from, &mapping);
        }
        (format!("<externalMetadataColumns>{externals}</externalMetadataColumns>"), mapped)
    }

    pub fn source(&mut self, class: &str, name: &str, connection: &str, own: &[(&str, &str)], columns: &[&str]) {
        let raw = self.makes("raw text", "", &[]);
        let errors = self.errors(name, &raw);
        let (externals, made) = self.mapped(columns, |flow, written, mapping| flow.makes(written, mapping, &[]));
        let output = self.output(name, "", &[], &made).replace("</output>", &(externals + "</output>"));
        self.component(class, name, connection, own, "", &(output + &*errors));
    }

    /// A column is `name type`, or `name type < the rows' name`. `from` may end with ` RedirectRow`.
    pub fn destination(
        &mut self,
        class: &str,
        name: &str,
        from: &str,
        connection: &str,
        own: &[(&str, &str)],
        columns: &[&str],
    ) {
        let (externals, read) =
            self.mapped(columns, |flow, from, mapping| flow.reads(from.split(' ').next().unwrap(), mapping, &[]));
        let redirected = from.strip_suffix(" RedirectRow");
        let input = self.input(
            redirected.unwrap_or(from),
            &handling(redirected.map(|_| "RedirectRow").as_slice()),
            &read,
            &externals,
        );
        let outputs = match class {
            "FlatFileDestination" => String::new(),
            "OLEDBCommand" => self.output(name, "", &[], "") + &*self.errors(name, ""),
            _ => self.errors(name, ""),
        };
        self.component(class, name, connection, own, &input, &outputs);
    }

    /// The connection to `C:\Data\NAME`. A column's delimiter is a comma, unless `widths` gives it a width.
    pub fn flat_file(&mut self, name: &str, settings: &[(&str, &str)], columns: &[&str], widths: &[&str]) {
        let describe = |(position, written): (usize, &&str)| {
            let delimiter = if position + 1 == columns.len() {
                "_x000D__x000A_"
            } else if widths.is_empty() {
                "_x002C_"
            } else {
                ""
            };
            let width = widths.get(position).unwrap_or(&"0");
            element(
                self.format,
                "FlatFileColumn",
                &[("ObjectName", column(written).0), ("ColumnDelimiter", delimiter), ("ColumnWidth", width)],
                "",
            )
        };
        let described =
            wrapped(self.format, "FlatFileColumns", &columns.iter().enumerate().map(describe).collect::<String>());
        let (path, layout) = (format!(r"C:\Data\{name}"), if widths.is_empty() { "Delimited" } else { "RaggedRight" });
        let usual = [
            ("ConnectionString", &*path),
            ("Format", layout),
            ("CodePage", "1252"),
            ("TextQualifier", "_x003C_none_x003E_"),
        ];
        let usual = usual.into_iter().filter(|(key, _)| settings.iter().all(|(own, _)| own != key));
        let inner = element(
            self.format,
            "ConnectionManager",
            &settings.iter().copied().chain(usual).collect::<Vec<_>>(),
            &described,
        );
        self.connections.push(manager(self.format, name, "FLATFILE", &inner));
    }

    /// A file with a header. Its output has the file's name.
    pub fn read(&mut self, name: &str, columns: &[&str]) {
        self.flat_file(name, &[("ColumnNamesInFirstDataRow", "-1")], columns, &[]);
        self.source("FlatFileSource", name, name, &[("RetainNulls", "true")], columns);
    }

    /// A file without a header, of these columns of the rows.
    pub fn write(&mut self, name: &str, from: &str, columns: &str) {
        let columns: Vec<_> = columns.split(' ').map(|column| format!("{column} wstr(50)")).collect();
        let columns: Vec<&str> = columns.iter().map(String::as_str).collect();
        self.flat_file(name, &[], &columns, &[]);
        self.destination("FlatFileDestination", name, from, name, &[("Overwrite", "true")], &columns);
    }

    /// A component of one input and one output, which has its name.
    pub fn transform(&mut self, class: &str, name: &str, from: &str, own: &[(&str, &str)], [read, made]: [&str; 2]) {
        let input = self.input(from, "", read, "");
        let passing = format!(r#"synchronousInputId="{}""#, self.ids["input"]);
        let outputs = self.output(name, &passing, &[], made) + &*self.errors(name, "");
        self.component(class, name, "", own, &input, &outputs);
    }

    /// A Derived Column that adds columns, each with its expression.
    pub fn derive(&mut self, name: &str, from: &str, columns: &[(&str, &str)]) {
        let made: String = columns
            .iter()
            .map(|(written, expression)| self.makes(written, "", &[("Expression", expression)]))
            .collect();
        self.transform("DerivedColumn", name, from, &[], ["", &made]);
    }

    pub fn task(&self, name: &str) -> String {
        let pipeline =
            format!("<pipeline><components>{}</components><paths>{}</paths></pipeline>", self.components, self.paths);
        task(self.format, name, "Microsoft.Pipeline", &format!("<DTS:ObjectData>{pipeline}</DTS:ObjectData>"))
    }

    /// A package of this flow alone.
    pub fn package(&self, more: &str) -> String {
        package(self.format, &self.connections, &(wrapped(self.format, "Executables", &self.task("Flow")) + more))
    }
}

pub fn element(format: Format, tag: &str, own: &[(&str, &str)], inside: &str) -> String {
    let (mut attributes, mut children) = (String::new(), String::new());
    for (name, value) in own.iter().map(|(name, value)| (name, escaped(value))) {
        match format {
            Format::Of2008 => children += &format!(r#"<DTS:Property DTS:Name="{name}">{value}</DTS:Property>"#),
            Format::Of2014 => attributes += &format!(r#" DTS:{name}="{value}""#),
        }
    }
    format!("<DTS:{tag}{attributes}>{children}{inside}</DTS:{tag}>")
}

fn wrapped(format: Format, plural: &str, inside: &str) -> String {
    if format == Format::Of2008 { inside.into() } else { element(format, plural, &[], inside) }
}

fn manager(format: Format, name: &str, kind: &str, inner: &str) -> String {
    let own = [("ObjectName", name), ("DTSID", &format!("{{{name}}}")), ("CreationName", kind)];
    element(format, "ConnectionManager", &own, &format!("<DTS:ObjectData>{inner}</DTS:ObjectData>"))
}

pub fn connection(format: Format, name: &str, kind: &str, string: &str) -> String {
    manager(format, name, kind, &element(format, "ConnectionManager", &[("ConnectionString", string)], ""))
}

pub fn task(format: Format, name: &str, kind: &str, inside: &str) -> String {
    element(
        format,
        "Executable",
        &[("ObjectName", name), ("DTSID", &format!("{{{name}}}")), ("ExecutableType", kind)],
        inside,
    )
}

pub fn execute_sql(format: Format, name: &str, connection: &str, sql: &str, bindings: &str) -> String {
    let data = format!(
        r#"<SqlTaskData Connection="{{{connection}}}" SqlStatementSource="{}">{bindings}</SqlTaskData>"#,
        escaped(sql)
    );
    task(format, name, "Microsoft.ExecuteSQLTask", &format!("<DTS:ObjectData>{data}</DTS:ObjectData>"))
}

/// Constraints that run these tasks one after another.
pub fn in_order(format: Format, tasks: &[&str]) -> String {
    let constraint = |pair: &[&str]| match format {
        Format::Of2008 => format!(
            r#"<DTS:PrecedenceConstraint><DTS:Executable IDREF="{{{}}}" DTS:IsFrom="-1"/><DTS:Executable IDREF="{{{}}}"
            DTS:IsFrom="0"/></DTS:PrecedenceConstraint>"#,
            pair[0], pair[1]
        ),
        Format::Of2014 => format!(r#"<DTS:PrecedenceConstraint DTS:From="{{{}}}" DTS:To="{{{}}}"/>"#, pair[0], pair[1]),
    };
    wrapped(format, "PrecedenceConstraints", &tasks.windows(2).map(constraint).collect::<String>())
}

/// `code` is the number of its type.
pub fn variable(format: Format, name: &str, code: u8, value: &str) -> String {
    let value = format!(r#"<DTS:VariableValue DTS:DataType="{code}">{}</DTS:VariableValue>"#, escaped(value));
    element(
        format,
        "Variable",
        &[("Namespace", "User"), ("ObjectName", name), ("DTSID", &format!("{{{name}}}"))],
        &value,
    )
}

/// The element, with an expression for one of its properties.
pub fn overridden(element: &str, property: &str, expression: &str) -> String {
    let (start, end) = element.split_at(element.rfind("</").unwrap());
    format!(
        r#"{start}<DTS:PropertyExpression DTS:Name="{property}">{}</DTS:PropertyExpression>{end}"#,
        escaped(expression)
    )
}

pub fn with_namespace(element: &str) -> String {
    let (start, rest) = element.split_at(element.find([' ', '>']).unwrap());
    format!(r#"<?xml version="1.0"?>{start} xmlns:DTS="www.microsoft.com/SqlServer/Dts"{rest}"#)
}

pub fn package(format: Format, connections: &[String], inside: &str) -> String {
    let inside = wrapped(format, "ConnectionManagers", &connections.concat()) + inside;
    with_namespace(&element(format, "Executable", &[("ObjectName", "Sample")], &inside))
}

//! A component of a data flow, and how its kind is told.

use super::stream::Stream;
use crate::Converted;
use crate::xml::Element;

/// The start of each class id of 2008 and of 2012, with the name that later versions have for it.
#[rustfmt::skip]
const CLASSES: [(&str, &str, &str); 16] = [
    ("5ACD952A", "D23FD76B", "FlatFileSource"), ("D658C424", "8DA75FED", "FlatFileDestination"),
    ("BCEFE59B", "165A526D", "OLEDBSource"), ("5A0B62E8", "4ADA7EAA", "OLEDBDestination"),
    ("2932025B", "49928E82", "DerivedColumn"), ("BD06A22E", "62B1106C", "DataConvert"),
    ("1ACA4459", "EC139FBC", "Multicast"), ("07127A7C", "5B1A3FF5", "Sort"),
    ("A18A4D58", "", "MergeJoin"), ("8E61C8F6", "", "OLEDBCommand"),
    ("", "7F88F654", "ConditionalSplit"), ("", "671046B0", "Lookup"), ("", "B594E9A8", "UnionAll"),
    ("", "36E0E750", "Merge"), ("", "5B201335", "Aggregate"), ("", "E2697D8C", "RowCount"),
];

/// Names may be in any language, but these properties belong to one kind each.
const TELLING_PROPERTIES: [(&str, &str); 12] = [
    ("ReferenceMetadataXml NoMatchBehavior", "Lookup"),
    ("RetainNulls", "FlatFileSource"),
    ("Overwrite Header", "FlatFileDestination"),
    ("EliminateDuplicates", "Sort"),
    ("JoinType NumKeyColumns", "MergeJoin"),
    ("KeyScale AutoExtendFactor", "Aggregate"),
    ("OpenRowset FastLoadOptions DefaultCodePage", "OLEDBDestination"),
    ("OpenRowset SqlCommandVariable DefaultCodePage", "OLEDBSource"),
    ("OpenRowset FastLoadOptions", "ExcelDestination"),
    ("OpenRowset SqlCommandVariable", "ExcelSource"),
    ("SqlCommand CommandTimeout DefaultCodePage", "OLEDBCommand"),
    ("CaptureInstance", "CdcSourceComponent"),
];

pub struct Component<'a> {
    pub element: Element<'a>,
    /// Its name in the job.
    pub name: String,
    /// Those that a path leads to, with what it brings.
    pub inputs: Vec<(Element<'a>, Stream)>,
    /// Whether a path leads from its error output.
    pub rejects_are_read: bool,
}

impl<'a> Component<'a> {
    pub fn input(&self) -> Converted<(Element<'a>, &Stream)> {
        self.inputs
            .first()
            .map(|(input, stream)| (*input, stream))
            .ok_or("no rows reach it; connect it or remove it".into())
    }

    /// Without its error output, and the spare one that some kinds keep.
    pub fn outputs(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.element.all("output").filter(|output| !output.flag("isErrorOut") && !output.flag("dangling"))
    }

    pub fn output(&self) -> Converted<Element<'a>> {
        self.outputs().next().ok_or("it has no output".into())
    }

    /// What it calls its connection manager.
    pub fn connection(&self) -> &'a str {
        let connection = self.element.all("connection").next();
        connection
            .and_then(|own| own.get("connectionManagerRefId").or(own.get("connectionManagerID")))
            .unwrap_or_default()
    }
}

pub fn error_output(component: Element<'_>) -> Option<Element<'_>> {
    component.all("output").find(|output| output.flag("isErrorOut"))
}

/// Each column of a source's output or a destination's input, by the column of the file or the table that it maps to.
pub fn externals<'a>(port: Element<'a>) -> Vec<(Element<'a>, Option<Element<'a>>)> {
    let own: Vec<_> = port
        .all("inputColumn")
        .chain(port.all("outputColumn"))
        .map(|column| (column.text("externalMetadataColumnId"), column))
        .collect();
    let mapped = |external: Element| own.iter().find(|(id, _)| *id == external.id()).map(|(_, column)| *column);
    port.all("externalMetadataColumn").map(|external| (external, mapped(external))).collect()
}

/// The last part of its class's name, such as `Lookup`. Another maker's class keeps its whole name.
pub fn kind(component: Element) -> String {
    let class = component.get("UserComponentTypeName").unwrap_or(component.text("componentClassID"));
    let class = class.split(',').next().unwrap_or_default();
    let Some(guid) = class.strip_prefix('{').and_then(|guid| guid.get(..8)) else {
        let is_built_in = ["Microsoft.", "Attunity.", "DTS"].iter().any(|maker| class.starts_with(maker));
        let last = class.rsplit('.').find(|part| part.parse::<u8>().is_err());
        return last.filter(|_| is_built_in).unwrap_or(class).into();
    };
    let known = CLASSES.iter().find(|(old, new, _)| [old, new].iter().any(|own| own.eq_ignore_ascii_case(guid)));
    let contact = component.text("contactInfo");
    let has_all =
        |(properties, _): &&(&str, &str)| properties.split(' ').all(|property| component.get(property).is_some());
    let told =
        || TELLING_PROPERTIES.iter().find(has_all).filter(|_| contact.contains("Microsoft")).map(|(_, kind)| *kind);
    let described = contact.split(';').next().unwrap_or_default().replace(' ', "");
    known.map(|(.., kind)| *kind).or_else(told).map_or(described, String::from)
}

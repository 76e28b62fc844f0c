//! The XML of a package, read alike in all of its formats.
//!
//! 2008 has `DTS:Property` children and repeated elements where later versions have attributes and plural wrappers.

use roxmltree::{Document, Node};

/// Far more than a designer makes, and few enough to be parsed and walked by recursion.
const MOST_LEVELS: usize = 200;

/// A byte-order mark says UTF-16. A file that is not UTF-8 was saved in Windows' own code page.
pub fn decode(bytes: &[u8]) -> String {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { encoding_rs::WINDOWS_1252.decode(bytes).0.into() } else { text.into() }
}

pub fn parse(text: &str) -> Result<Document<'_>, String> {
    if depth(text) > MOST_LEVELS {
        return Err(format!("its XML has more than {MOST_LEVELS} levels"));
    }
    Document::parse(text.trim_start()).map_err(|error| format!("it is not well-formed XML: {error}"))
}

fn depth(mut rest: &str) -> usize {
    let (mut level, mut deepest) = (0_usize, 0);
    while let Some((_, tag)) = rest.split_once('<') {
        let opaque =
            [("![CDATA[", "]]>"), ("!--", "-->"), ("?", "?>")].into_iter().find(|(open, _)| tag.starts_with(open));
        if let Some((open, close)) = opaque {
            rest = tag[open.len()..].split_once(close).map_or("", |(_, after)| after);
            continue;
        }
        let mut quote = None;
        let end = tag.find(|letter| {
            quote =
                quote.map_or(matches!(letter, '"' | '\'').then_some(letter), |open| (open != letter).then_some(open));
            quote.is_none() && letter == '>'
        });
        let (inside, after) = tag.split_at(end.unwrap_or(tag.len()));
        level =
            if inside.starts_with('/') { level.saturating_sub(1) } else { level + usize::from(!inside.ends_with('/')) };
        (deepest, rest) = (deepest.max(level), after);
    }
    deepest
}

#[derive(Clone, Copy, PartialEq)]
pub struct Element<'a>(Node<'a, 'a>);

impl<'a> Element<'a> {
    pub fn root(document: &'a Document<'a>) -> Self {
        Self(document.root_element())
    }

    pub fn tag(self) -> &'a str {
        self.0.tag_name().name()
    }

    pub fn content(self) -> &'a str {
        self.0.text().unwrap_or_default()
    }

    fn children(self) -> impl Iterator<Item = Self> {
        self.0.children().filter(Node::is_element).map(Self)
    }

    /// The children with this tag, with or without a plural wrapper around them.
    pub fn all(self, tag: &'static str) -> impl Iterator<Item = Self> {
        let wrapped = self.children().filter(move |child| child.tag().strip_suffix('s') == Some(tag));
        self.children().chain(wrapped.flat_map(Self::children)).filter(move |child| child.tag() == tag)
    }

    /// Those below it, at any depth.
    pub fn within(self, tag: &'static str) -> impl Iterator<Item = Self> {
        self.0.descendants().skip(1).map(Self).filter(move |element| element.tag() == tag)
    }

    /// The element in its `ObjectData`, which has what is particular to a kind of task or connection.
    pub fn settings(self) -> Self {
        self.all("ObjectData").flat_map(Self::children).next().unwrap_or(self)
    }

    fn attribute(self, name: &str) -> Option<&'a str> {
        self.0.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value())
    }

    /// An attribute, or a property in any of its forms.
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.attribute(name).or_else(|| {
            let wrapped = self.children().filter(|child| child.tag().eq_ignore_ascii_case("properties"));
            let mut properties = self.children().chain(wrapped.flat_map(Self::children));
            let is_it = |child: &Self| {
                child.tag().eq_ignore_ascii_case("property")
                    && child
                        .attribute("name")
                        .or(child.attribute("Name"))
                        .is_some_and(|own| own.eq_ignore_ascii_case(name))
            };
            properties.find(is_it).map(Self::content)
        })
    }

    pub fn text(self, name: &str) -> &'a str {
        self.get(name).unwrap_or_default()
    }

    pub fn flag(self, name: &str) -> bool {
        is_true(self.text(name))
    }

    /// Zero is the default, which later formats leave out.
    pub fn number(self, name: &str) -> i32 {
        self.text(name).trim().parse().unwrap_or_default()
    }

    /// A property in which `_x002C_` stands for a comma.
    pub fn unescaped(self, name: &str) -> String {
        let mut pieces = self.text(name).split("_x");
        let mut text = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (code, rest) = piece.split_once('_').filter(|(code, _)| code.len() == 4).unwrap_or_default();
            match u32::from_str_radix(code, 16).ok().and_then(char::from_u32) {
                Some(letter) => text.extend([letter].into_iter().chain(rest.chars())),
                None => text.extend(["_x", piece]),
            }
        }
        text
    }

    /// The id that a property holds.
    pub fn reference(self, name: &str) -> &'a str {
        let written = self.text(name).trim();
        written.strip_prefix("#{").and_then(|rest| rest.strip_suffix('}')).unwrap_or(written)
    }

    pub fn id(self) -> &'a str {
        self.attribute("refId").or(self.attribute("id")).unwrap_or_else(|| self.text("DTSID"))
    }

    pub fn name(self) -> &'a str {
        self.attribute("name").unwrap_or_else(|| self.text("ObjectName"))
    }

    /// The expression that overrides a property at run time.
    pub fn expression_of(self, property: &str) -> Option<&'a str> {
        self.all("PropertyExpression").find(|found| found.text("Name") == property).map(Self::content)
    }
}

pub fn is_true(text: &str) -> bool {
    ["true", "-1", "1"].iter().any(|truth| text.trim().eq_ignore_ascii_case(truth))
}

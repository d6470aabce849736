//! The source keeps its layers, and its files form no circle of imports. Code that only tests use is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// From the top. A module imports only from its own row and those below.
const ROWS: [&[&str]; 12] = [
    &["cli"],
    &["pack"],
    &["report", "preflight", "audit", "demo"],
    &["job"],
    &["trial"],
    &["agent"],
    &["grading", "checkpoint"],
    &["sandbox", "gateway"],
    &["image", "runtime", "network", "engine", "dataset", "fetch"],
    &["compose", "task", "config", "record", "syntax"],
    &["error"],
    &["warden"],
];

/// A module or an item, from the crate's root.
type ItemPath = Vec<String>;

#[derive(Default)]
struct File {
    module: ItemPath,
    /// What `pub use` passes on, by name.
    exports: BTreeMap<String, ItemPath>,
    globs: Vec<ItemPath>,
    defined: BTreeSet<String>,
    mentioned: Vec<ItemPath>,
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|it| {
        it.meta.require_list().is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
    })
}

fn flatten(tree: &syn::UseTree, prefix: &[String]) -> Vec<ItemPath> {
    let with = |name: String| [prefix, &[name]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &with(path.ident.to_string())),
        syn::UseTree::Name(name) => vec![with(name.ident.to_string())],
        syn::UseTree::Rename(rename) => vec![with(rename.ident.to_string())],
        syn::UseTree::Glob(_) => vec![with("*".to_owned())],
        syn::UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
    }
}

impl File {
    fn absolute(&self, path: &[String]) -> ItemPath {
        let mut absolute = self.module.clone();
        for name in path {
            match name.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                _ => absolute.push(name.clone()),
            }
        }
        absolute
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for path in flatten(&item.tree, &[]).iter().filter(|_| !is_for_tests(&item.attrs)) {
            let mut path = self.absolute(path);
            let is_export = !matches!(item.vis, syn::Visibility::Inherited);
            match path.last().cloned().unwrap_or_default() {
                name if is_export && name == "*" => self.globs.push(path.drain(..path.len() - 1).collect()),
                name if is_export => drop(self.exports.insert(name, path)),
                _ => self.mentioned.push(path),
            }
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_struct(&mut self, item: &syn::ItemStruct) {
        self.defined.insert(item.ident.to_string());
        visit::visit_item_struct(self, item);
    }

    fn visit_item_enum(&mut self, item: &syn::ItemEnum) {
        self.defined.insert(item.ident.to_string());
        visit::visit_item_enum(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string()));
        // A lone lower-case name is a variable.
        if names.len() > 1 || names[0].starts_with(char::is_uppercase) {
            self.mentioned.push(self.absolute(&names));
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Reads the file of `module`, and those of the modules that it declares.
fn read(path: &Path, module: ItemPath, files: &mut BTreeMap<ItemPath, File>) {
    let syntax = syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap();
    for item in &syntax.items {
        let syn::Item::Mod(inner) = item else { continue };
        if inner.content.is_none() && !is_for_tests(&inner.attrs) {
            let name = inner.ident.to_string();
            let folder = path.parent().unwrap();
            let places: [PathBuf; 2] = [folder.join(format!("{name}.rs")), folder.join(&name).join("mod.rs")];
            read(places.iter().find(|it| it.exists()).unwrap(), [&module[..], &[name]].concat(), files);
        }
    }
    let mut file = File { module: module.clone(), ..File::default() };
    file.visit_file(&syntax);
    files.insert(module, file);
}

/// The file that defines what `path` names, through any `pub use`.
fn home(path: &[String], files: &BTreeMap<ItemPath, File>) -> ItemPath {
    let length = (0..=path.len()).rfind(|&length| files.contains_key(&path[..length])).unwrap();
    let file = &files[&path[..length]];
    let Some(name) = path.get(length) else { return file.module.clone() };
    // A macro is exported from its own file.
    if let Some(source) = file.exports.get(name).filter(|source| source[..] != path[..=length]) {
        return home(source, files);
    }
    file.globs.iter().find(|glob| files[*glob].defined.contains(name)).unwrap_or(&file.module).clone()
}

fn imports() -> BTreeMap<ItemPath, BTreeSet<ItemPath>> {
    let mut files = BTreeMap::new();
    read(Path::new("src/main.rs"), Vec::new(), &mut files);
    let of_file = |file: &File| {
        let homes = file.mentioned.iter().map(|path| home(path, &files));
        (file.module.clone(), homes.filter(|home| *home != file.module).collect())
    };
    files.values().filter(|file| !file.module.is_empty()).map(of_file).collect()
}

#[test]
fn no_module_imports_from_a_row_above_its_own() {
    let row = |file: &ItemPath| ROWS.iter().position(|row| row.contains(&file[0].as_str())).expect("it has a row");
    let imports = imports();
    assert!(imports[&["trial", "next"].map(str::to_owned)[..]].iter().any(|file| *file == ["record", "trial"]));
    for (file, imported) in &imports {
        for other in imported {
            assert!(row(file) <= row(other), "{} imports {}", file.join("/"), other.join("/"));
        }
    }
}

#[test]
fn the_files_form_no_circle() {
    let imports = imports();
    let reachable = |start: &ItemPath| {
        let mut seen = BTreeSet::new();
        let mut queue = Vec::from_iter(&imports[start]);
        while let Some(file) = queue.pop() {
            if seen.insert(file) {
                queue.extend(&imports[file]);
            }
        }
        seen
    };
    let mut in_circles = Vec::new();
    for (file, imported) in &imports {
        let back = imported.iter().filter(|other| reachable(other).contains(file));
        in_circles.extend(back.map(|other| format!("{} imports {}", file.join("/"), other.join("/"))));
    }
    assert!(in_circles.is_empty(), "{in_circles:#?}");
}

#[test]
fn a_trial_and_what_it_rests_on_name_no_agents_program_and_only_the_engine_names_bollard() {
    for entry in walkdir::WalkDir::new("src").into_iter().flatten().filter(|it| it.file_type().is_file()) {
        let path = entry.path();
        let text = std::fs::read_to_string(entry.path()).unwrap().to_lowercase();
        let is_in = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(Path::new("src").join(folder)));
        let is_neutral = is_in(&["trial", "grading", "sandbox", "record"]);
        for (word, is_allowed) in [
            ("codex", !is_neutral),
            ("loopx", !is_neutral),
            ("bollard", is_in(&["engine"])),
            ("sandbox::docker", !is_in(&["trial", "grading", "agent"])),
        ] {
            assert!(is_allowed || !text.contains(word), "{} names {word}", path.display());
        }
    }
}

/// The functions that take a tuple, and the `let`s that pack several bindings into one.
#[derive(Default)]
struct Packed(Vec<String>);

impl Visit<'_> for Packed {
    fn visit_signature(&mut self, signature: &syn::Signature) {
        let is_tuple = |input: &syn::FnArg| matches!(input, syn::FnArg::Typed(it) if matches!(&*it.ty, syn::Type::Tuple(tuple) if !tuple.elems.is_empty()));
        if signature.inputs.iter().any(is_tuple) {
            self.0.push(format!("fn {}", signature.ident));
        }
    }

    fn visit_local(&mut self, local: &syn::Local) {
        let is_packed = |init: &syn::LocalInit| init.diverge.is_none() && matches!(*init.expr, syn::Expr::Tuple(_));
        if matches!(local.pat, syn::Pat::Tuple(_)) && local.init.as_ref().is_some_and(is_packed) {
            self.0.push("a `let` of a tuple".to_owned());
        }
        visit::visit_local(self, local);
    }
}

fn packed(source: &str) -> Vec<String> {
    let mut packed = Packed::default();
    packed.visit_file(&syn::parse_file(source).unwrap());
    packed.0
}

#[test]
fn no_function_takes_a_tuple_and_no_let_packs_its_bindings() {
    assert_eq!(packed("fn f((a, b): (u8, u8)) { let (c, d) = (a, b); let (e, f) = g(); }").len(), 2);
    let files = ["src", "tests", "benches"].into_iter().flat_map(walkdir::WalkDir::new).flatten();
    for file in files.filter(|it| it.path().extension().is_some_and(|it| it == "rs")) {
        let found = packed(&std::fs::read_to_string(file.path()).unwrap());
        assert!(found.is_empty(), "{} has {found:?}", file.path().display());
    }
}
